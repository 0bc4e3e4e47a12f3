"""The first <answer> of the last message must be the right number."""

import math
import re
from typing import Any


def correct(completion: list[dict[str, Any]], ground_truth: float, **row: Any) -> float:
    tag = re.search(r"<answer>(.*?)</answer>", completion[-1]["content"] if completion else "", re.DOTALL)
    try:
        return float(tag is not None and math.isclose(float(tag[1].replace(",", "")), ground_truth))
    except ValueError:
        return 0.0


reward_functions = {"correct": correct}
