"""How closely two models agree."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass
class Agreement:
    """The worst differences found. None marks what could not be compared."""

    ran_on: str
    against: str
    precision: str
    """Whose tolerance applies."""
    images: int = 0
    generated_images: bool = True
    head_error: float | None = None
    detections: int = 0
    """Made by either model, each looked for in the other."""
    matched: int = 0
    box_error: float | None = None
    landmark_error: float | None = None
    score_error: float | None = None
    failures: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.failures

    def record(self, measure: str, error: float) -> None:
        """Keep `error` in the field called `measure`, if it is the worst so far."""
        setattr(self, measure, max(getattr(self, measure) or 0.0, float(error)))

    def add_errors(self, earlier: "Agreement") -> None:
        """Count in the `earlier` step, from the source to what this was compared with. The sums are upper bounds."""
        for measure in ("head_error", "box_error", "landmark_error", "score_error"):
            if getattr(self, measure) is not None:
                setattr(self, measure, getattr(self, measure) + (getattr(earlier, measure) or 0))

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON, as `detsdk verify --json` prints it."""
        return {"passed": self.passed, **asdict(self)}

    def __str__(self) -> str:
        measures = (
            ("heads {:.2g}", self.head_error),
            ("boxes {:.2g} px", self.box_error),
            ("landmarks {:.2g} px", self.landmark_error),
            ("scores {:.2g}", self.score_error),
        )
        worst = ", ".join(form.format(error) for form, error in measures if error is not None)
        images = f"{self.images} {'generated ' * self.generated_images}image{'s' * (self.images != 1)}"
        matched = f"{self.matched} of {self.detections} detections matched; " * bool(self.detections)
        lines = [
            f"{'Agrees' if self.passed else 'DISAGREES'} with {self.against} on {images}, run on {self.ran_on}.",
            f"{matched}worst differences: {worst or 'none measured'}.",
        ]
        return "\n".join([*lines, *self.failures[:5]])
