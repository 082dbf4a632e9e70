"""Write the tables that the shipped text initializations are trained on.

The encoder of `text` is trained on four tables, and draws each task in proportion to its rows.
Whole sources are held out of that, and the head is trained on those. Two small tables hold only
these sources, for the initializations whose encoder is not trained.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import typer

from benchmarks.workspace import DataFolder

NOT_FREE = ["politeness"]
"""Its texts are under CC BY-SA."""
VALIDATION = [
    "poem", "yelp", "youtube", "surge", "convabuse", "legalbench", "svamp", "ethics", "taskmaster",
    "star", "counsel", "symptoms", "pricerunner",
]  # fmt: skip
BROAD = "dynasent|goemotions|huffpost|cebab/sentiment"
"""These tasks are the most varied, and get three times as many rows."""
TEST = ["snips", "moderation", "ailuminate"]
SENTIMENT = "sentiment|emotion|cebab|joke|sarcasm"
RULES = {
    "negation": r"\b(?:not|never|no|nothing|nobody)\b|n't",
    "question": r"\?",
    "exclamation": r"!",
    "first person": r"\b(?:i|we|my|our|me)\b",
    "second person": r"\b(?:you|your)\b",
    "modal": r"\b(?:would|could|should|might|if)\b",
    "past": r"\b(?:was|were|had|did)\b",
    "future": r"\b(?:will|going to)\b|'ll",
    "number": r"\d",
    "contrast": r"\b(?:but|however|although)\b",
}
MAX_CHARACTERS = 200
MIN_CLASS_ROWS = 8
MIN_RULE_ROWS = 40
MANY_CLASSES = 10
SOURCES_PER_RULE = 8
REGROUPINGS = 2
ROWS_PER_TASK = {"train": 1000, "validation": 240, "test": 60}


def read_pool(data: Path) -> pd.DataFrame:
    sets = [
        pd.read_parquet(data / f"{name}.parquet").assign(task=name, source=name)
        for name in ("goemotions", "huffpost")
    ]
    pool = pd.concat([pd.read_parquet(data / "text_tasks.parquet"), *sets])
    pool = pool[~pool.source.isin(NOT_FREE)].sample(frac=1, random_state=0, ignore_index=True)
    held_out = [pool.source.isin(VALIDATION), pool.source.isin(TEST)]
    pool = pool.assign(split=np.select(held_out, ["validation", "test"], "train"))
    # Long texts teach no more than short ones, at a higher cost.
    pool = pool[(pool.text.str.len() <= MAX_CHARACTERS) | (pool.split != "train")]
    return pool[["task", "source", "text", "label", "split"]]


def rule_tasks(pool: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return tasks whose label follows from a rule. Each keeps to one source, and has no names."""
    marks = {name: pool.text.str.contains(rule, case=False) for name, rule in RULES.items()}
    lengths = pool.text.str.len()
    marks["length"] = lengths > lengths.groupby(pool.source).transform("median")
    tasks = []
    for name, mark in marks.items():
        counts = pd.crosstab(pool.source, mark).min(axis=1)
        for source in rng.permutation(counts.index[counts >= MIN_RULE_ROWS])[:SOURCES_PER_RULE]:
            rows = pool[pool.source == source].assign(task=f"{source}/{name}")
            tasks.append(rows.assign(label=mark.map({False: "0", True: "1"})))
    return pd.concat(tasks).groupby(["task", "label"]).head(2 * MIN_RULE_ROWS)


def regrouped_tasks(pool: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return tasks that set one class against all the others, as a user's `other` class does."""
    tasks = []
    for task, rows in pool.groupby("task"):
        if 2 < len(labels := rows.label.unique()) < MANY_CLASSES:
            for label in rng.permutation(labels)[:REGROUPINGS]:
                regrouped = rows.label.where(rows.label == label, "other")
                tasks.append(rows.assign(task=f"{task}/{label}", label=regrouped))
    return pd.concat(tasks).groupby(["task", "label"]).head(MIN_RULE_ROWS)


def limited(table: pd.DataFrame) -> pd.DataFrame:
    by_class = table.groupby(["task", "label"]).text
    share = table.split.map(ROWS_PER_TASK) // table.groupby("task").label.transform("nunique")
    share *= np.where(table.task.str.contains(BROAD), 3, 1)
    enough = by_class.transform("size") >= MIN_CLASS_ROWS
    return table[enough & (by_class.cumcount() < share.clip(lower=2 * MIN_CLASS_ROWS))]


def main(data: DataFolder, out: Path) -> None:
    pool, rng = read_pool(data), np.random.default_rng(0)
    training = pool[pool.split == "train"]
    many = pool.groupby("task").label.transform("nunique") >= MANY_CLASSES
    sentiment = pool.task.str.contains(SENTIMENT)
    tables = {
        "topics": pool[many & ~sentiment],
        "sentiment": pool[sentiment],
        "styles": pool[~many & ~sentiment & (pool.split != "test")],
        "derived": pd.concat([rule_tasks(training, rng), regrouped_tasks(training, rng)]),
    }
    tables["derived"] = pd.concat([tables["derived"], rule_tasks(pool[pool.source == "star"], rng)])
    out.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table = limited(table.reset_index(drop=True))
        table = pd.concat([table, limited(pool[pool.split == "test"])])
        table.drop(columns="source").to_parquet(out / f"{name}.parquet", index=False)
        print(name, table.groupby("split").task.agg(["nunique", "size"]).to_dict("index"))
    held_out = pool[pool.split != "train"].assign(split="test")
    for name, rows in (("few-classes", ~many), ("many-classes", many)):
        small = limited(held_out[rows[held_out.index]]).drop(columns=["source", "split"])
        small.to_parquet(out / f"{name}.parquet", index=False)


if __name__ == "__main__":
    typer.run(main)
