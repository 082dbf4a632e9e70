"""What the default text initialization understands, and when another one is chosen."""

import pytest

from harness.samples import texts

OPINIONS = {
    "positive": ["The soup was tasty", "A helpful driver", "I am pleased", "It fits nicely",
                 "Not too shabby", "No regrets", "I would order it again", "Lovely colour"],
    "negative": ["The soup was bland", "A rude driver", "I am annoyed", "It fell apart",
                 "Not worth it", "I did not enjoy it", "Ugly colour", "A poor choice"],
}  # fmt: skip
NEGATED = {
    "negative": ["The soup was not tasty", "The driver was not helpful", "I am not pleased",
                 "It does not fit nicely", "I would never order it again"],
    "positive": ["The soup was not bland", "The driver was never rude", "I am not annoyed",
                 "It did not fall apart", "Not a poor choice"],
}  # fmt: skip


def ask(api, task, queries):
    return api.predict(task, [{"text": text} for text in queries])


def test_a_negation_turns_the_answer(embedded):
    task = embedded.adapt(texts(OPINIONS))
    hits = [p["label"] == label for label, own in NEGATED.items() for p in ask(embedded, task, own)]
    assert sum(hits) >= 8


@pytest.mark.parametrize("initialization", ["text", "text-fast"])
def test_what_surrounds_a_ticket_changes_no_answer(embedded, initialization):
    def mailed(text):
        return f"<p>Hello,</p><p>{text}</p><p>Best wishes,<br>Ann<br>Billing, Example Ltd</p>"

    wrapped = [example | {"text": mailed(example["text"])} for example in texts()]
    query = "is my order on its way?"
    replied = f"{query}\n\nOn 4 May 2021, Shop wrote:\n> Please reset your password."
    (bare,) = ask(embedded, embedded.adapt(texts(), initialization), [query])
    for answer in ask(embedded, embedded.adapt(wrapped, initialization), [mailed(query), replied]):
        assert answer["label"] == bare["label"]
        assert answer["confidence"] == pytest.approx(bare["confidence"], abs=embedded.drift)


@pytest.mark.parametrize(
    ("support", "queries"),
    [
        (
            {1: ["แมวกำลังนอนหลับ", "สุนัขวิ่งเร็ว"], 2: ["ฝนตกหนักมาก", "วันนี้อากาศร้อน"]},
            ["ลูกแมวน่ารัก", "พายุฝน"],
        ),
        ({1: ["😊", "😍 😍"], 2: ["😡", "😞 😞"]}, ["😊😊", "😡😡"]),
    ],
    ids=["thai", "emoji"],
)
def test_texts_that_the_default_cannot_read_get_the_multilingual_one(embedded, support, queries):
    task = embedded.adapt(texts(support))
    assert task["initialization"].startswith("text-multilingual@")
    assert [p["label"] for p in ask(embedded, task, queries)] == [1, 2]
