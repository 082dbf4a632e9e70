"""Drawing few-shot episodes from data sets."""
