from harness.samples import texts
from kshot.service.schemas.tasks import TaskBody
from kshot.service.tasks.transactions import Edit
from kshot.worker.jobs.history import read_history


def test_a_history_leaves_out_unlabelled_inputs_and_tasks_with_one_shown_class(local):
    first = local.put("a", [*texts(), {"text": "hello", "label": None}], "text")
    second = local.tasks.put(Edit("default", "b"), TaskBody(support=texts()[:1], classes=["spam"]))
    card = local.registry.load(first.initialization_pk).card
    dataset = read_history(local.database, "default", [first.pk, second.pk], card, chosen=False)
    assert (len(dataset.inputs), len(dataset.labels), set(dataset.tasks)) == (9, 9, {"a"})
