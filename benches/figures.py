"""A measured figure, its baseline and its target, as a row of a table."""

from dataclasses import dataclass

TABLE_HEADER = "| Figure | Bridge | Baseline | Ratio | Target |\n| --- | --- | --- | --- | --- |"


class Seconds(float):
    def __str__(self) -> str:
        return f"{self:.2f} s" if self >= 1 else f"{format_three_digits(self * 1000)} ms"


class Bytes(float):
    def __str__(self) -> str:
        return f"{format_three_digits(self / 1e6)} MB" if self >= 1e6 else f"{format_three_digits(self / 1e3)} KB"


class Count(int):
    pass


def format_three_digits(number: float) -> str:
    magnitude = abs(number)
    if magnitude >= 100:
        return f"{number:.0f}"
    if magnitude >= 10:
        return f"{number:.1f}"
    return f"{number:.2f}"


Amount = Seconds | Bytes | Count


@dataclass(frozen=True)
class Figure:
    """One table row. Its target is the first that is set of `limit`, `min_improvement` and `max_ratio`."""

    name: str
    value: Amount
    baseline: tuple[str, Amount] | None = None  # label and value
    limit: Amount | None = None  # maximum of value
    min_improvement: float | None = None  # minimum of baseline / value
    max_ratio: float | None = None  # maximum of value / baseline

    def evaluate_target(self) -> tuple[str, bool] | None:
        """Returns the target's description and whether it is met, or None if there is no target."""
        if self.limit is not None:
            return f"at most {self.limit}", self.value <= self.limit
        if self.baseline and self.min_improvement:
            return f"{self.min_improvement:g}× less", self.value * self.min_improvement <= self.baseline[1]
        if self.baseline and self.max_ratio:
            return f"at most {self.max_ratio:g}× as much", self.value <= self.baseline[1] * self.max_ratio
        return None

    @property
    def is_target_met(self) -> bool | None:
        target = self.evaluate_target()
        return None if target is None else target[1]

    def format_ratio(self) -> str:
        if not self.baseline or min(self.value, self.baseline[1]) <= 0:
            return ""
        ratio = self.value / self.baseline[1]
        if self.min_improvement or (ratio < 1 and not self.max_ratio):
            return f"{format_three_digits(1 / ratio)}× less"
        return f"{format_three_digits(ratio)}× as much"

    def __str__(self) -> str:
        baseline = f"{self.baseline[0]}: {self.baseline[1]}" if self.baseline else ""

        verdict = ""
        if target := self.evaluate_target():
            description, is_met = target
            verdict = f"{description}: {'met' if is_met else '**missed**'}"

        return f"| {self.name} | {self.value} | {baseline} | {self.format_ratio()} | {verdict} |"
