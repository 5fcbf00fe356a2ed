"""What users' programs may rely on, as listed in tests/data/released-api.json."""

import inspect
import json
import pkgutil

from support.runs import TESTS

RELEASED = json.loads((TESTS / "data/released-api.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def parameters(function):
    """Each parameter's kind and default, in order."""
    return {
        name: f"{each.kind.name} {'required' if each.default is each.empty else repr(each.default)}"
        for name, each in inspect.signature(function).parameters.items()
    }


def released_names(module):
    return [name for name in RELEASED["names"] if name.startswith(f"{module}:")]


def check_still_there(name):
    thing, released = pkgutil.resolve_name(name), RELEASED["names"][name]
    if released is None:  # not a function
        return
    current = parameters(thing)
    assert {name: current.get(name) for name in released} == released
    positional = [name for name, how in released.items() if how.startswith(POSITIONAL)]
    assert list(current)[: len(positional)] == positional
    added = [current[name] for name in current.keys() - released.keys()]
    assert [how for how in added if how.endswith("required") and not how.startswith("VAR")] == []


def flags(command):
    """Each option's and argument's spellings, with what it takes and its default."""
    facts = (parameter.to_info_dict() for parameter in command.params)
    return {
        spelling: {
            "takes": "nothing" if each.get("is_flag") else each["type"]["name"],
            "repeats": each["multiple"] or each["nargs"] != 1,
            "required": each["required"],
            "default": each["default"] if type(each["default"]) in (str, int) else None,
        }
        for each in facts
        for spelling in each["opts"]
    }
