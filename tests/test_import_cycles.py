"""import-linter's contract compares siblings only, so it misses a cycle through an `__init__`."""

from graphlib import TopologicalSorter

import grimp

PACKAGES = ("fedlab", "strategies", "clients", "centralized", "experiments")


def test_no_module_imports_itself_through_others():
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    TopologicalSorter(imports).prepare()  # its CycleError lists the modules
