import itertools

import pytest

from harness.samples import TICKETS, texts

THINGS = [
    "piano", "tiger", "bicycle", "volcano", "pizza", "hospital", "football", "ocean", "laptop",
    "wedding", "prison", "airport", "coffee", "garden", "moon", "library", "snow", "guitar",
    "train", "bank", "dentist", "forest", "camera", "election", "museum", "spider", "shoes",
    "desert", "church", "tax",
]  # fmt: skip


def ask(api, task, *queries, **fields):
    return api.predict(task, [{"text": text} for text in queries], **fields)


def probabilities(prediction):
    return {score["label"]: score["probability"] for score in prediction["scores"]}


@pytest.fixture(scope="module")
def tickets(embedded):
    return embedded.adapt(texts())


def test_tickets_are_sorted_and_strangers_are_unknown(embedded, tickets):
    *known, stranger = ask(
        embedded, tickets, "you charged my card two times", "my package has not arrived",
        "I can't remember my password", "how many moons does Jupiter have?",
    )  # fmt: skip
    assert [(p["label"], p["unknown"]) for p in known] == [(label, False) for label in TICKETS]
    assert stranger["unknown"]
    assert stranger["label"] in TICKETS
    assert not ask(embedded, tickets, "how many moons does Jupiter have?", unknown_threshold=1)[0][
        "unknown"
    ]


def test_scores_are_ranked_carry_their_labels_and_are_cut_by_top_k(embedded):
    task = embedded.adapt(texts(dict(zip("zam", TICKETS.values(), strict=True))))
    (whole,), (cut,) = (ask(embedded, task, "my parcel is lost", top_k=k) for k in (None, 2))
    shares = [score["probability"] for score in whole["scores"]]
    assert whole["label"] == whole["scores"][0]["label"] == "a"
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(1)
    assert cut["scores"] == whole["scores"][:2]


def test_integer_labels_come_back_as_integers(embedded):
    task = embedded.adapt(texts(dict(zip([10, 33, 2], TICKETS.values(), strict=True))))
    assert task["labels"] == [2, 10, 33]
    assert ask(embedded, task, "my parcel is lost")[0]["label"] == 33


def test_names_and_descriptions_tell_classes_apart_where_examples_do_not(embedded):
    support = texts({"A1": ["that was something"], "B2": ["this is a thing"]})
    task = embedded.adapt(
        support, descriptions={"A1": "football and sport", "B2": "cooking and food"}
    )
    labels = [
        p["label"] for p in ask(embedded, task, "the striker scored a goal", "a recipe for soup")
    ]
    assert labels == ["A1", "B2"]


def test_a_single_example_beside_larger_classes_has_no_held_out_score(embedded):
    task = embedded.adapt(texts(TICKETS | {"bug": ["the app crashes"]}))
    scores = {entry["label"]: entry["accuracy"] for entry in task["quality"]["classes"]}
    assert scores.pop("bug") is None
    assert None not in scores.values()
    low, high = task["quality"]["interval"]
    assert low <= task["quality"]["accuracy"] <= high


def test_a_class_of_two_is_predicted_beside_one_of_sixty(embedded):
    many = [
        f"{verb} the {thing}" for verb, thing in itertools.product(["I bought", "we sold"], THINGS)
    ]
    task = embedded.adapt(texts({1: many, 2: TICKETS["login"][:2]}))
    assert ask(embedded, task, "I cannot log in to my account")[0]["label"] == 2


def test_labels_that_nearly_match_are_kept_apart_with_a_warning(embedded):
    task = embedded.adapt(texts({"Billing": ["a charge"], "billing ": ["an invoice"]}))
    assert task["labels"] == ["Billing", "billing "]
    assert "'Billing' and 'billing '" in task["warnings"][0]


def test_one_text_under_two_labels_adapts_with_a_warning_naming_both(embedded):
    task = embedded.adapt([*texts(), texts()[0] | {"label": "login"}])
    assert "support[0] and support[9]" in task["warnings"][0]


def test_repeats_do_not_inflate_quality(embedded):
    arbitrary = texts({1: THINGS[:8], 2: THINGS[8:16]})
    once, thrice = (embedded.adapt(arbitrary * n)["quality"] for n in (1, 3))
    assert (thrice["accuracy"], thrice["interval"]) == (once["accuracy"], once["interval"])
    assert once["accuracy"] < 0.8


def test_a_mislabelled_example_is_pointed_out(embedded):
    forms = ["{} please", "help: {}", "hello, {}", "{} again"]
    support = texts(
        {k: [form.format(t) for t in group for form in forms] for k, group in TICKETS.items()}
    )
    support.append({"id": "slip", "text": "the courier lost my parcel", "label": "billing"})
    quality = embedded.adapt(support)["quality"]
    assert [(s["example_id"], s["predicted"]) for s in quality["suspects"]] == [
        ("slip", "delivery")
    ]
    assert quality["confused"][0] == {"label": "billing", "predicted": "delivery", "count": 1}


@pytest.mark.parametrize(
    "forms", [["tell me about the {}"], ["tell me about the {}", "a {} story"]]
)
def test_a_near_repeat_among_thirty_classes_is_confident(embedded, forms):
    task = embedded.adapt(
        texts({n: [form.format(t) for form in forms] for n, t in enumerate(THINGS)})
    )
    (prediction,) = ask(embedded, task, "Tell me about the volcano!")
    assert prediction["label"] == THINGS.index("volcano")
    assert prediction["confidence"] > 0.8


def test_a_query_gets_the_same_answer_alone_and_among_others(embedded, tickets):
    crowd = [f"{thing} " * (1 + n % 40) for n, thing in enumerate(THINGS * 7)]
    alone = ask(embedded, tickets, "is my order paid?")[0]
    among = ask(embedded, tickets, *crowd[:99], "is my order paid?", *crowd[99:])[99]
    assert probabilities(among) == pytest.approx(probabilities(alone), abs=embedded.drift)


def test_other_processes_and_example_orders_give_the_same_model(embedded, distributed, tickets):
    expected = ask(embedded, tickets, "is my order paid?")[0]
    task = distributed.adapt(texts()[::-1])
    answer = ask(distributed.other, task, "is my order paid?")[0]
    assert probabilities(answer) == pytest.approx(probabilities(expected), abs=embedded.drift)


def test_the_end_of_a_long_text_counts(embedded):
    preamble = "This message is confidential and meant for the named recipient only. " * 40
    endings = {"a": "My parcel never came. " * 5, "b": "I forgot my password. " * 5}
    task = embedded.adapt(texts({label: [preamble + end] for label, end in endings.items()}))
    queries = [
        preamble + end * 5 for end in ("The package was not delivered. ", "I cannot log in. ")
    ]
    assert [p["label"] for p in ask(embedded, task, *queries)] == ["a", "b"]


def test_texts_can_have_targets(embedded):
    reviews = {
        5: ["wonderful, I love it", "excellent and great"],
        1: ["awful, I hate it", "terrible and bad"],
    }
    task = embedded.adapt(
        [{"text": t, "target": stars} for stars, group in reviews.items() for t in group]
    )
    good, bad = ask(embedded, task, "great, I love it", "terrible, I hate it")
    assert good["value"] > 3 > bad["value"]
    assert good["stddev"] > 0


def test_the_multilingual_initialization_crosses_languages(embedded):
    task = embedded.adapt(texts(), "text-multilingual")
    answers = ask(embedded, task, "Mein Paket ist nicht angekommen", "J'ai oublié mon mot de passe")
    assert [p["label"] for p in answers] == ["delivery", "login"]
