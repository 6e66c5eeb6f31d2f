"""The small YAML file that says how to turn files into a model's inputs."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, PositiveInt

from alohac.ir.documents import parse_document, read_text

_Lowered = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_Listed = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class Description(BaseModel):
    """docs/data.md explains each field."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    format: Literal[1] = 1
    path: str
    resize: Annotated[Literal["stretch", "crop"] | None, _Lowered] = None
    channels: Annotated[Literal["rgb", "bgr"], _Lowered] = "rgb"
    layout: Annotated[Literal["chw", "hwc"] | None, _Lowered] = None
    divide: Annotated[FiniteFloat, Field(gt=0)] = 1
    mean: Annotated[list[FiniteFloat], _Listed] = [0]
    std: Annotated[list[Annotated[FiniteFloat, Field(gt=0)]], _Listed] = [1]
    classes: list[str] | None = None
    label_column: PositiveInt | str | None = None
    decimal_mark: Literal[".", ","] | None = None
    header: bool | None = None
    sample_rate: PositiveInt | None = None

    @property
    def normalizes(self) -> bool:
        return (self.divide, self.mean, self.std) != (1, [0], [1])


def load_description(path: Path) -> Description:
    return parse_document(Description, read_text(path), str(path))
