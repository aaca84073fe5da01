"""A value such as `RMSprop(alpha=0.9)`: a name and literal arguments. Nothing in it is run."""

import ast
from typing import Any

from fedlab.support.errors import InputError


def parse_call(key: str, text: str) -> tuple[str, dict[str, Any]]:
    words = {"true": True, "false": False, "null": None}
    try:
        node = ast.parse(text.strip(), mode="eval").body
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        name = ast.unparse(call.func)
        if not call.args and all(part.isidentifier() for part in name.split(".")):
            return name, {
                str(each.arg): words.get(each.value.id, each.value.id)
                if isinstance(each.value, ast.Name)
                else ast.literal_eval(each.value)
                for each in call.keywords
            }
    except (SyntaxError, ValueError):
        pass
    raise InputError(f"{key}={text} should look like Name or 'Name(key=value, other=value)'.")
