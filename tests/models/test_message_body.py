"""What is taken off an e-mail, what must stay, and which support sets need another encoder."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kshot.models.modalities.languages import needs_multilingual
from kshot.models.modalities.message_body import message_body

BODY = "The lamp arrived with a cracked shade"
OLD = "We have reset your password as you asked."
NOTICE = (
    "This e-mail is confidential and intended solely for the addressee.\n"
    "If you have received it in error, please notify the sender."
)
WRAPPERS = {
    "html": "<html><head><title>Mail</title><style>p {{margin: 0}}</style></head>"
    "<body><table><tr><td><p><span>{}</span></p><p>&nbsp;</p></td></tr></table></body></html>",
    "html quote": '<div dir="ltr">{}</div><br><div class="gmail_quote"><div>On Tue, 4 May 2021, '
    f'&lt;a@example.com&gt; wrote:<br></div><blockquote class="gmail_quote">{OLD}</blockquote>',
    "html signature": "<p>Hello,</p><p>{}</p><p>Best wishes<br>Ann Example<br>Example Ltd</p>",
    "quote": f"{{}}\n\nOn Tue, 4 May 2021 at 09:12, Shop <a@example.com> wrote:\n> {OLD}\n> Bye",
    "wrapped quote": f"{{}}\n\nOn Tue, 4 May 2021, Shop <a@example.com>\nwrote:\n\n> {OLD}",
    "reply below": f"On 4 May 2021, Shop wrote:\n> {OLD}\n\n{{}}",
    "unmarked quote": f"{{}}\r\n\r\nAm 04.05.2021 um 09:12 schrieb Shop:\r\n{OLD}",
    "outlook": f"{{}}\n\n{'_' * 32}\nFrom: Shop\nSent: Tuesday\nTo: Ann\nSubject: Login\n\n{OLD}",
    "original": f"{{}}\n-----Original Message-----\nFrom: Shop\n\n{OLD}",
    "forwarded": "---------- Forwarded message ---------\nFrom: Ann\nDate: Tuesday\n\n{}",
    "sign-off": "Dear support team,\n\n{}\n\nMany thanks,\nAnn Example\nHead of Shipping",
    "bare sign-off": "{}\nCheers\nAnn\nAsk us about our spring offers on garden tools.",
    "one-line sign-off": "{}\n\nThanks, Ann",
    "dashes": "{}\n-- \nThe best parcels in town",
    "phone": "{}\n\nSent from my iPhone",
    "contact details": "{}\n\nAnn Example\nHead of Billing\nTel: 020 7946 0000",
    "notice": f"{{}}\n\n{NOTICE}",
    "notice without a gap": f"{{}}\n{NOTICE}",
}


@pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=list(WRAPPERS))
def test_only_the_senders_words_remain(wrapper):
    assert message_body(wrapper.format(BODY)) == BODY


@pytest.mark.parametrize(
    "text",
    [
        "List<String> fails when a < b and b > c <3",
        "Two things are wrong:\n- the shade\n- the cable",
        "You sent the lamp.\nThanks!\nBut the shade is cracked and I want a new one.",
        "Please change my details.\n\nNew Address\nIs it too late for that?",
        "My order is late.\n\nIs this confidential?",
        "> only a quotation\n> and nothing else",
        "Thanks,\nAnn",
        NOTICE.replace("\n", " "),
    ],
)
def test_content_that_resembles_a_wrapper_stays(text):
    assert message_body(text).split() == text.split()


PIECES = ["\n", "\n\n", "<p>", "</p>", "<!--", "<?xml ", "> ", "--", "Thanks,", "From: a", "To: b"]


@given(st.lists(st.sampled_from([*PIECES, NOTICE]) | st.text(max_size=5)).map("".join))
def test_a_text_is_never_emptied(text):
    assert message_body(text).strip() or not text.strip()


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["สินค้าเสียหาย", "ขอเปลี่ยนที่อยู่", "จ่ายเงินไม่ได้"], True),
        (
            ["Die Lampe ist kaputt", "Ich brauche eine Rechnung", "where is my lamp", "a refund"],
            True,
        ),
        (["🙂", "🙁", "nice 🎈", "oh 💥"], True),
        ([f"<html><body><p>La lámpara llegó rota, pedido {n}</p></body>" for n in "12"], True),
        (["refund", "charged twice", "login fails", "wrong invoice", "hi"], False),
        (["the café was closed when we came", "I loved every minute of the stay 🙂"], False),
        (["4711", "0815-22", "SKU 99812", "12.50"], False),
        ([], False),
    ],
)
def test_other_languages_and_emoji_need_the_multilingual_encoder(texts, expected):
    assert needs_multilingual(texts) == needs_multilingual(texts[::-1]) == expected
