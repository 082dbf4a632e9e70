"""Finding what the sender wrote, without markup, quoted replies, a signature or a legal footer.

Stored tasks depend on these rules. A change to them needs a new option in the text encoder's card.
Every pattern is matched against a bounded line, so the time is linear in the length of the text.
"""

import re
from collections.abc import Sequence

import html_text

MAX_LINE = 200
"""A longer line is prose, and is never a header or a part of a signature."""
MAX_NAME_WORDS = 5
MAX_SIGNATURE_LINES = 8
MIN_FOOTER_CUES = 2


def pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.IGNORECASE)


HTML = pattern(r"</(html|body|div|p|span|td|li|h\d|a|b|i|em|strong|font)>|<(br ?/?|p|html)>")
HUGE_TAG = pattern(r"<(\w++)[^<>]{2000,}+>")
"""The parser's time is quadratic in a tag's attributes, so a huge tag loses them first."""
HTML_QUOTE_OR_SIGNATURE = (
    "//blockquote[@type='cite'] | //blockquote[contains(@class, 'gmail_quote')] | //head"
    " | //div[contains(@class, '_signature') or @class='moz-signature' or @id='Signature']"
)
ATTRIBUTION = pattern(
    r"(?=.*[\d@]).*\b(wrote|writes|schrieb|a écrit|escribió|escreveu|ha scritto|schreef|skrev)\b"
    r"[^:]*:"
)
WRAPPED_ATTRIBUTION = pattern(r"(on|am|le|el|em|il|op|den) .*\d")
ORIGINAL_MESSAGE = pattern(r"-{2,} ?(original message|ursprüngliche nachricht|mensaje original).*")
FORWARDED = pattern(r"[- ]*(begin )?forwarded message[-: ]*")
SENDER = pattern(r"\*?(from|von|de|van|da) ?:")
HEADER = pattern(r"\*?(sent|date|to|cc|subject|gesendet|an|betreff|envoyé|objet|enviado|para) ?:")
SUBJECT = pattern(r"\*?(subject|betreff|objet) ?:\*?")
GREETING = pattern(
    r"(hi|hello|hey|dear|good (morning|afternoon|evening))(( [\w.'/-]+){1,3},|[,!.]?)"
)
SIGNATURE_START = pattern(
    r"--|(sent (from|via|with) (my |outlook|mail|yahoo)|get outlook for).{2,30}"
)
SIGN_OFF = pattern(
    r"((many|with|kind|kindest|warm|warmest|best|very|all the|yours|thanks( and| &)?) ){0,3}"
    r"(regards|wishes|best|thanks|thank you|thx|cheers|sincerely|faithfully|truly|respectfully|br"
    r"|yours|take care|(mit )?(freundlichen|viele|beste|liebe) grü(ß|ss)en?|(bien )?cordialement"
    r"|(un )?saludos?( cordiales)?|atentamente|cordiali saluti|met vriendelijke groet)"
    r"( (again|a lot|so much|very much|in advance|for your (help|time)))?[,.!]*"
    r"((?<=,)(?-i:( [A-Z][\w.'-]*){1,3}))?"
)
FULL_NAME = re.compile(r"[A-Z][\w.'-]*( [A-Z][\w.'-]*){1,3}( ?[,|].*)?")
CONTACT = pattern(
    r"\w@\w|www\.|\+\d[\d ()-]{7}|\b(tel|phone|mobile|fax)\b.{0,3}\d| \| "
    r"|\b(ltd|inc|llc|gmbh|plc|corp)\b"
)
FOOTER_CUE = pattern(
    r"\b(confidential|privileged|intended (only |solely )?(recipient|for the)|addressee|disclaimer"
    r"|any attachments?|(received|reached you) [\w -]{0,20}(in error|by mistake)"
    r"|(notify|tell|contact) the sender|prohibited|unsubscribe|you are receiving this"
    r"|registered (in|office)|no liability|scanned for|viruses|malware|before printing"
    r"|all rights reserved|(views|opinions) expressed|this e-?mail)"
)


def message_body(text: str) -> str:
    """Return the sender's own words. If the rules would leave nothing, less is taken off."""
    if "<" in text and HTML.search(text):
        text = visible_text(text) or text
    if "\n" not in text and "\r" not in text:
        return text
    lines = [line.strip() for line in text.splitlines()]
    for step in (without_quotes, without_greeting, without_signature, without_footer):
        kept = step(lines)
        lines = kept if any(kept) else lines
    return "\n".join(lines).strip()


def visible_text(html: str) -> str:
    html = HUGE_TAG.sub(r"<\1>", html)
    tree = html_text.parse_html(html)
    for element in tree.xpath(HTML_QUOTE_OR_SIGNATURE):
        element.clear(keep_tail=True)
    return html_text.extract_text(tree) or html_text.extract_text(html)


def matches(rule: re.Pattern[str], line: str) -> bool:
    return len(line) <= MAX_LINE and bool(rule.fullmatch(line))


def without_quotes(lines: Sequence[str]) -> list[str]:
    """Drop the earlier messages of a thread. A forwarded message is content, and stays."""
    kept: list[str] = []
    has_words = forwarded = in_headers = False
    for index, line in enumerate(lines):
        following = [each for each in lines[index + 1 : index + 4] if each][:2]
        starts_headers = bool(SENDER.match(line)) and any(map(HEADER.match, following))
        in_headers = starts_headers or (in_headers and bool(HEADER.match(line)))
        if matches(FORWARDED, line):
            forwarded = True
        elif starts_headers or matches(ORIGINAL_MESSAGE, line):
            if has_words and not forwarded:
                break
            forwarded = forwarded and not starts_headers
        elif in_headers:
            kept += [SUBJECT.sub("", line, 1).strip()] if SUBJECT.match(line) else []
        elif matches(ATTRIBUTION, line):
            if has_words and not any(each.startswith(">") for each in following):
                break  # The quoted message follows without marks.
        elif following and wraps_attribution(line, following[0]):
            if has_words and not any(each.startswith(">") for each in following):
                break
        elif not (line.startswith(">") or (index and wraps_attribution(lines[index - 1], line))):
            kept.append(line if line.strip("_") else "")
            has_words = has_words or bool(kept[-1])
    return kept


def wraps_attribution(line: str, following: str) -> bool:
    """Return whether `On <date>, <name> wrote:` starts on this line and ends on the next."""
    return (
        bool(WRAPPED_ATTRIBUTION.match(line[:MAX_LINE]))
        and not WRAPPED_ATTRIBUTION.match(following[:MAX_LINE])
        and matches(ATTRIBUTION, f"{line} {following}")
    )


def without_greeting(lines: Sequence[str]) -> list[str]:
    first = next((index for index, line in enumerate(lines) if line), 0)
    return list(lines[first + any(matches(GREETING, line) for line in lines[first : first + 1]) :])


def is_name(line: str) -> bool:
    """Return whether the line after a sign-off could be the sender's name, and not a sentence."""
    words = re.split(r"[,|]", line[:MAX_LINE])[0].split()
    capitalised = sum(not word[0].islower() for word in words) >= len(words) - 1
    return len(words) <= MAX_NAME_WORDS and capitalised and not line.endswith(("?", ":"))


def without_signature(lines: Sequence[str]) -> list[str]:
    """Cut at a sign-off, or at a name above contact details. A postscript stays."""
    written = [index for index, line in enumerate(lines) if line]
    for index, following in zip(written[1:], [*written[2:], None], strict=False):
        line, below = lines[index], lines[index : index + MAX_SIGNATURE_LINES]
        if (
            matches(SIGNATURE_START, line)
            or (matches(SIGN_OFF, line) and (not following or is_name(lines[following])))
            or (matches(SIGN_OFF, line) and line.endswith(","))
            or (not lines[index - 1] and matches(FULL_NAME, line) and has_contact_details(below))
        ):
            postscripts = [each for each in lines[index:] if re.match(r"P\.? ?S\b", each)]
            return [*lines[:index], *postscripts]
    return list(lines)


def has_contact_details(lines: Sequence[str]) -> bool:
    """Return whether contact details come before any sentence or blank line does."""
    for line in lines:
        if not line or len(line) > MAX_LINE or line.endswith(("?", "!", ":")):
            return False
        if CONTACT.search(line):
            return True
    return False


def without_footer(lines: Sequence[str]) -> list[str]:
    """Drop each paragraph but the first that has several phrases of a legal notice."""
    first, *others = re.split(r"\n{2,}", "\n".join(lines).strip())
    # A notice may also follow the message without a blank line.
    opening, _, rest = first.partition("\n")
    kept = [
        part
        for part in filter(None, [rest, *others])
        if len({cue[0].lower() for cue in FOOTER_CUE.finditer(part)}) < MIN_FOOTER_CUES
    ]
    return [opening, *kept]
