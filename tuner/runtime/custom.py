"""Calling a user's own operator, or only looking up its parameters."""

from dataclasses import fields as dataclass_fields
from dataclasses import replace
from typing import Any

import pyopencl as cl

from tuner.device import default_queue, describe
from tuner.operators import Config, Operator
from tuner.operators.loading import checked_operator
from tuner.operators.problems import key_fields
from tuner.runtime.configured import Configured, Views
from tuner.runtime.operands import Operand
from tuner.tables import Choice, TableSource, choices
from tuner.tables.lookup import no_choice


class Custom[P](Configured[P]):
    """Takes the tensors in order or by name, and allocates outputs that are left out.

    Gives the output, or a tuple if there are several.
    """

    _takes_any_address = False

    def __init__(
        self,
        operator: Operator[P],
        problem: P,
        queue: cl.CommandQueue | None,
        config: Config | None,
        table: TableSource | None,
    ) -> None:
        tensors = operator.tensors(problem)

        def problem_of(views: Views) -> P:
            for name, view in views.items():
                if not view.is_dense:
                    raise ValueError(
                        f"{name} is a view with strides {view.strides}, but {operator.name} takes "
                        "dense device arrays in C order: pass such an array, or a numpy array"
                    )
            return problem

        super().__init__(
            operator,
            {name: tensor.info for name, tensor in tensors.items()},
            problem_of,
            outputs=[name for name, tensor in tensors.items() if tensor.role != "in"],
            updated=[name for name, tensor in tensors.items() if tensor.role == "inout"],
            queue=queue,
            config=config,
            table=table,
        )

    def __call__(
        self, /, *tensors: Operand | None, queue: cl.CommandQueue | None = None, **named: Operand | None
    ) -> Any:
        rest = [named.pop(name, None) for name in self._names[len(tensors) :]]
        if named or len(tensors) > len(self._names):
            extra = (
                f"{next(iter(named))!r} is unknown or given twice" if named else f"{len(tensors)} are given"
            )
            raise TypeError(f"{self.operator.name} takes the tensors {', '.join(self._names)}, but {extra}")
        filled = self._run([*tensors, *rest], queue)
        if len(self._outputs) == 1:
            return filled[self._outputs[0]]
        return tuple(filled[slot] for slot in self._outputs)


def configure[P](
    operator: Operator[P] | type[Operator[P]],
    /,
    *,
    queue: cl.CommandQueue | None = None,
    config: Config | None = None,
    table: TableSource | None = None,
    **fields: object,
) -> Custom[P]:
    """Looks up and builds the kernel for the problem with these fields. Call the result with its tensors."""
    operator = checked_operator(operator)
    return Custom(operator, _problem(operator, fields), queue, config, table)


def choose[P](
    operator: Operator[P] | type[Operator[P]],
    /,
    *,
    queue: cl.CommandQueue | None = None,
    table: TableSource | None = None,
    **fields: object,
) -> Choice:
    """Looks up the configuration that `configure` would try first, and builds nothing."""
    operator = checked_operator(operator)
    problem, device = _problem(operator, fields), describe((queue or default_queue()).device)
    for choice in choices(operator, problem, device, table):
        return choice
    raise no_choice(operator, problem, device)


def _problem[P](operator: Operator[P], fields: dict[str, object]) -> P:
    kind: Any = operator.problem_type
    details = {field.name for field in dataclass_fields(kind)} - key_fields(kind).keys()
    problem: Any = operator.problem(**{name: value for name, value in fields.items() if name not in details})
    detailed: P = replace(problem, **{name: value for name, value in fields.items() if name in details})
    return detailed
