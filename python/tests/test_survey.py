import json

import pytest
import torch

import lowmm
from lowmm.survey import _calls
from lowmm.survey.__main__ import main
from lowmm.survey._cases import GROUPED, Case, draw
from lowmm.survey._report import report
from lowmm.survey._run import Result
from lowmm.survey._timing import Times

CALLS = ("gemm", "linear", "batch", "shared_a", "list", *GROUPED)


def test_a_seed_gives_the_same_wide_draw():
    cases = draw(1, 500, 16384)
    assert cases == draw(1, 500, 16384) != draw(2, 500, 16384)
    assert {case.call for case in cases} == set(CALLS)
    assert {case.a for case in cases} == {case.w for case in cases} == set(lowmm.formats())
    assert {"packed", "transposed", "odd_pitch", "offset"} <= {case.w_layout for case in cases}
    assert any(case.k % 2 for case in cases) and any(case.m * case.n * case.k > 2**35 for case in cases)


def test_every_drawn_case_is_right_and_has_a_plan(device, tmp_path, capsys):
    path = tmp_path / "survey.json"
    assert main(["--device", str(device), "--count", "80", "--largest", "256", "--json", str(path)]) == 0
    assert "0 of 80 cases failed" in capsys.readouterr().out
    for result in json.loads(path.read_text()):
        assert result["plan"] and result["ours"]["eager"] > 0 and result["theirs"]["eager"] > 0
        assert (result["ours"]["graph"] is None) == (device.type == "cpu")


@pytest.mark.parametrize("call", CALLS)
def test_torch_computes_the_same_and_the_check_sees_one_wrong_element(call):
    case = Case(call, "bf16", "bf16", 6, 24, 16, 1 if call in ("gemm", "linear") else 3, ending="bias")
    given = _calls.operands(case, torch.device("cpu"), for_torch=True)
    result = _calls.torch_call(case, given)()
    result = result if given.out is None else given.out
    assert _calls.is_right(case, given, None, result)
    result[0].view(-1)[0] += 5
    assert not _calls.is_right(case, given, None, result)


def test_the_report_ranks_by_the_bound():
    def result(w, us):
        return Result(Case("gemm", "bf16", w, 16, 64, 64), "", "tiled tile=1x1", Times(us), Times(100))

    lines = list(report([result("bf16", 159), result("mxfp4", 200), result("fp8_row", 161)], 1))
    assert "1 of 3 miss the bound (1 tiled)" in lines[0]
    assert "bf16:fp8_row" in lines[2] and lines[3] == ""


@pytest.mark.parametrize("option", ["--filter=(", "--filter=none", "--device=tpu", "--largest=0", "--json=/"])
def test_a_bad_option_is_named(option, capsys):
    with pytest.raises(SystemExit):
        main([option])
    assert option.partition("=")[0] in capsys.readouterr().err.splitlines()[-1]
