"""The process behind `algebra.form_of`. It reads formulas and writes their forms, as JSON lines.

The parser is that of Math-Verify. An expression is known by its values at a few fixed points, to
30 digits. Unlike a comparison of two at a time, that also groups the answers of a vote.
"""

import faulthandler
import json
import random
import sys
from fractions import Fraction
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from sympy.core.function import AppliedUndef

_DIGITS, _SHOWN, _MAX_BYTES = 60, 30, 2**31
# Both signs tell |x| from x, and large values tell |x + 20| from x + 20.
_SCALES = (1, -1, 1, -1, 97, -97)
_CONFIG = ConversionConfig(lowercase_symbols=False)


def form(latex: str) -> tuple[str | None, str, str | None]:
    """Return the fields of `algebra.Form`."""
    found = latex2sympy(latex, normalization_config=None, conversion_config=_CONFIG)
    if isinstance(found, sympy.Eq):
        equation = _equation(found) if len(found.free_symbols) > 1 else None
        for name, value in (found.args, found.args[::-1]):
            if name.is_Symbol and name not in value.free_symbols:
                return name.name, _key(value), equation
        return None, _key(found), equation
    names = found.free_symbols
    relations = found.args if isinstance(found, sympy.And) else [found]
    if all(isinstance(each, sympy.Rel) and names <= {*each.args} for each in relations):
        (name,) = names
        return name.name, _key(sympy.Intersection(*map(_solutions, relations))), None
    if isinstance(found, sympy.FiniteSet) and len(names) == 1:  # x = 1 or x = 2
        (name,) = names
        if all(isinstance(each, sympy.Eq) and each.lhs == name for each in found.args):
            return name.name, _unordered("set", (each.rhs for each in found.args)), None
    is_square = isinstance(found, sympy.Tuple) and ("[" in latex[:1] or "]" in latex[-1:])
    return None, _key(found) + (latex[0] + latex[-1]) * is_square, None


def _solutions(relation: Any) -> Any:
    return _exact(relation).as_set()


def _key(found: Any) -> str:
    if isinstance(found, sympy.MatrixBase):
        return f"matrix{found.shape}{[_key(each) for each in found.flat()]}"
    if isinstance(found, sympy.Interval):
        ends = [_key(found.start), _key(found.end)]
        # The parser cannot tell the point (1, 2) from the open interval.
        return f"{ends}" if found.is_open else f"{ends}{found.left_open}{found.right_open}"
    if isinstance(found, sympy.Tuple):
        return f"{[_key(each) for each in found]}"
    if isinstance(found, sympy.FiniteSet):
        return _unordered("set", found.args)
    if isinstance(found, sympy.Union | sympy.And | sympy.Eq | sympy.Ne):
        return _unordered(type(found).__name__, found.args)
    if isinstance(found, sympy.Rel):
        return f"{found.rel_op.replace('>', '<')}{[_key(found.lts), _key(found.gts)]}"
    if found in (sympy.oo, -sympy.oo, sympy.EmptySet):
        return str(found)
    values = [_spelled(value) for value in _values(found)]
    return values[0] if len(set(values)) == 1 else f"function{values}"


def _unordered(kind: str, items: Any) -> str:
    keys = sorted(set(map(_key, items)))
    return keys[0] if kind == "set" and len(keys) == 1 else f"{kind}{keys}"


def _equation(found: Any) -> str | None:
    """A factor on both sides changes no ratio between the values of their difference."""
    if not all(isinstance(side, sympy.Expr) for side in found.args):
        return None
    first, *others = _values(found.lhs - found.rhs)
    return f"{[_spelled((each / first).evalf(_DIGITS)) for each in others]}" if first else None


def _exact(found: Any) -> Any:
    """A decimal is the fraction that it spells, and i is the imaginary unit."""
    decimals = {each: sympy.Rational(str(each)) for each in found.atoms(sympy.Float)}
    exact = found.xreplace(decimals | {sympy.Symbol("i"): sympy.I})
    return exact.replace(lambda each: isinstance(each, AppliedUndef), _some_function).doit()


def _some_function(call: Any) -> Any:
    """An unknown f(x) becomes a function with no symmetry, which its name chooses."""
    rng = random.Random(call.name)
    inner = sum(rng.randrange(2, 999) * each for each in (1, *call.args)) / 997
    return sympy.sin(inner) + inner**2


def _values(expression: Any) -> list[Any]:
    exact = _exact(expression)
    if exact.is_Rational:
        return [exact]

    def coordinate(name: Any, place: int) -> Any:
        rng = random.Random(f"{name} {place}")
        sign = rng.choice((-1, 1)) if place in (2, 3) else 1
        return sign * _SCALES[place] * sympy.Rational(rng.randrange(300_000, 3_000_000), 999_983)

    places = range(len(_SCALES) if exact.free_symbols else 1)
    points = ({name: coordinate(name, place) for name in exact.free_symbols} for place in places)
    return [exact.evalf(_DIGITS, subs=point) for point in points]


def _spelled(number: Any) -> str:
    if number.is_Rational:
        return str(number)
    real, imaginary = map(_spelled_real, number.as_real_imag())
    return real if imaginary == "0" else f"{real}+{imaginary}i"


def _spelled_real(number: Any) -> str:
    if not number.is_finite or not number.is_Number:
        raise ValueError("It has no value.")
    if not number or number._prec < 10:  # terms that cancel leave no significant digit
        return "0"
    if 1e-9 < abs(number) < 1e15:
        value = Fraction(str(number))
        if abs((simple := value.limit_denominator(10**9)) - value) < Fraction(1, 10**40):
            return str(simple)
    return f"about {sympy.Float(number, _SHOWN)}"


def main() -> None:
    if sys.platform == "linux":
        import resource

        if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_AS, (_MAX_BYTES, _MAX_BYTES))
    form(r"\sqrt{x}+1")  # so that no formula's time includes the imports
    print("ready", flush=True)
    for line in sys.stdin:
        latex, seconds = json.loads(line)
        # Its watchdog needs no interpreter lock, so it also ends a power of huge integers.
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            found = form(latex)
        except Exception:  # the parser raises plain exceptions
            found = None
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
