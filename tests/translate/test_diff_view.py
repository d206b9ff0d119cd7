from convkit.widgets.diff_view import DiffView


def test_the_diff_follows_the_selection_and_back(project):
    conversion = project(a="import torch\ntorch.tanh(x)\n", b="import torch\n\ny = torch.made_up('<b>')\n")
    view = DiffView(conversion)
    assert view.file.value == "b.py"
    (gap,) = [row for row in view.lines.rows if row["gap"]]
    assert (gap["left"], gap["right"], gap["nodes"]) == (3, 4, [view.state.selected])
    view.lines.selected = "a.py:2"
    assert (view.state.selected, view.file.value) == ("a.py:2", "a.py")
    row = view.lines.rows[1]
    assert ("".join(row["before"][1::2]), "".join(row["after"][1::2])) == ("torch", "paddle")
    view.state.show(None)
    assert view.lines.rows == [] == DiffView().lines.rows
