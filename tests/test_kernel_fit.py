import itertools

import numpy as np
import pytest

from sim.fit.fitting import Constant, fit_constants
from sim.fit.kernels import fit_curves
from sim.fit.timed_kernels import as_kernels
from sim.formats.kernel_timings import COLUMNS, timings_in
from sim.formats.tables import read_table
from sim.spec.device import Device
from sim.spec.errors import ScenarioError

DEVICE = Device(
    flops={"bf16": "1000 TFLOP/s", "fp8": "2000 TFLOP/s"}, memory="80 GiB", memory_bandwidth="3 TB/s"
)
LINE = [Constant("latency", 1.0, 1e-3, 1e3, 1.0), Constant("slope", 1.0, 1e-3, 1e3, 1.0)]
LARGE = list(itertools.product((8192, 16384, 32768), repeat=3))


@pytest.fixture
def read(tmp_path):
    def write_and_read(text):
        path = tmp_path / "kernels.csv"
        path.write_bytes(text.encode())
        return timings_in(read_table(path, COLUMNS))

    return write_and_read


def median_error(errors):
    return np.median(np.abs(errors))


def fit_line(sizes, times, constants=LINE):
    return fit_constants(lambda values: values["latency"] + values["slope"] * sizes, times, constants)


@pytest.mark.parametrize("seed", range(5))
def test_a_line_is_recovered_despite_noise_and_an_outlier(seed):
    random, sizes = np.random.default_rng(seed), np.geomspace(0.01, 1000, 60)
    latency, slope = random.uniform(0.3, 3, 2)
    times = (latency + slope * sizes) * random.lognormal(0, 0.02, 60)
    times[7] *= 10
    fit = fit_line(sizes, times)
    assert fit.values == pytest.approx({"latency": latency, "slope": slope}, rel=0.03)
    assert fit.undetermined == ()
    assert fit.errors_before == pytest.approx((1 + sizes) / times - 1)
    assert median_error(fit.errors_after) < 0.03


def test_a_constant_that_the_data_cannot_see_stays_and_is_named():
    sizes = np.geomspace(1e5, 1e6, 10)
    fit = fit_line(sizes, 5 + 2 * sizes)
    assert fit.undetermined == ("latency",)
    assert fit.values == pytest.approx({"latency": 1, "slope": 2}, rel=0.01)


def test_constants_seen_only_as_a_product_are_both_named():
    fit = fit_constants(
        lambda values: np.full(50, values["latency"] * values["slope"]), np.full(50, 4.0), LINE
    )
    assert fit.undetermined == ("latency", "slope")
    assert fit.values == pytest.approx({"latency": 2, "slope": 2}, rel=0.01)


def test_a_constant_that_the_data_cannot_see_goes_to_its_prior_or_as_near_as_it_may():
    constants = [Constant("free", 1.0, 0.1, 10, prior=3.0), Constant("bounded", 1.0, 0.5, 2, prior=3.0)]
    fit = fit_constants(lambda _: np.ones(4), np.ones(4), constants)
    assert fit.values == pytest.approx({"free": 3, "bounded": 2}, rel=1e-3)


def test_a_fit_keeps_to_its_bounds():
    sizes = np.geomspace(0.01, 1000, 30)
    fit = fit_line(sizes, 1 + 3 * sizes, [LINE[0], Constant("slope", 1, 0.1, 2)])
    assert fit.values["slope"] == pytest.approx(2, rel=1e-3)


def test_a_fit_can_start_from_zero():
    sizes = np.geomspace(0.01, 1000, 30)
    fit = fit_line(sizes, 0.5 + 3 * sizes, [Constant("latency", 0, 0.1, 10, 2), LINE[1]])
    assert fit.values == pytest.approx({"latency": 0.5, "slope": 3}, rel=0.01)


def test_gemms_at_half_the_peak_set_the_sustained_peak_and_nothing_of_attention(read):
    rows = "".join(f"{m},{n},{k},{2 * m * n * k / 500e12}\n" for m, n, k in LARGE)
    result = fit_curves(DEVICE, read("m,n,k,time_s\n" + rows))
    assert result.values["sustained_peak"] == pytest.approx(0.5, rel=0.03)
    assert median_error(result.errors_after) < 0.01 < 0.3 < median_error(result.errors_before)
    assert "sustained_peak" not in result.undetermined
    for name in ("attention_rate", "sustained_peak_fp8", "grouped_rate"):
        assert name in result.undetermined
        assert result.values[name] == getattr(DEVICE.curves, name)


def test_quantising_the_input_is_kept_out_of_the_fp8_peak(read):
    shapes = itertools.product((8192, 32768), (2048, 4096, 16384), (8192, 16384))
    rows = "".join(
        f"fp8,yes,{m},{n},{k},{2 * m * n * k / 1200e12 + 6 * m * k / 3e12}\n" for m, n, k in shapes
    )
    result = fit_curves(DEVICE, read("dtype,prepares_input,m,n,k,time_s\n" + rows))
    assert result.values["sustained_peak_fp8"] == pytest.approx(0.6, rel=0.06)


@pytest.mark.parametrize(
    ("text", "flops"),
    [
        ("experts,rows_per_expert,n,k,time_s\n8,4096,2048,4096,1", 2 * 8 * 4096 * 2048 * 4096),
        ("what,experts,rows_per_expert,n,k,time_s\nwgrad,8,4096,2048,4096,1", 2 * 8 * 4096 * 2048 * 4096),
        (
            "what,experts,rows_per_expert,n,k,time_s\nbatched_gemm,8,4096,2048,4096,1",
            2 * 8 * 4096 * 2048 * 4096,
        ),
        (
            "what,experts,rows_per_expert,n,k,time_s\nexpert_ffn_fwd,8,4096,2048,4096,1",
            6 * 8 * 4096 * 2048 * 4096,
        ),
        ("seq_len,heads,head_dim,time_s\n8192,32,128,1", 2 * 8192 * 8193 * 32 * 128),
        ("seq_len,heads,head_dim,causal,batch,time_s\n8192,32,128,False,2,1", 2 * 4 * 8192**2 * 32 * 128),
    ],
)
def test_a_row_stands_for_its_operations_flops(read, text, flops):
    timed = as_kernels(read(text)[0])
    assert timed.experts * sum(kernel.flops for kernel in timed.kernels) == pytest.approx([flops])


@pytest.mark.parametrize(
    "text",
    [
        "m,n,k,time_us\n4096,1024,512,12.5\n",
        "\ufeffOur GEMMs\r\n\r\nM;N;K;DType;Time (\u00b5s)\r\n4096;1024;512;BFloat16;12,5\r\n;;;;\r\n",
        "time [ms]\tk\tn\tm\tnote\n0.0125\t512\t1024\t4096\twarm\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, text):
    (timings,) = read(text)
    assert (timings.kind, timings.operation, timings.dtype) == ("gemm", "fwd", "bf16")
    assert [timings.sizes[name].item() for name in "mnk"] == [4096, 1024, 512]
    assert timings.seconds == pytest.approx([12.5e-6])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m,n,k,time\n1,1,1,1", "no column of times with a unit"),
        ("a,b,time_us\n1,1,1", "no kernel sizes"),
        ("m,n,time_us\n1,1,1", "no column 'k'"),
        ("m,n,k,time_us\n1,1,1,1\n1,1.5,1,1", "line 3: n is 1.5"),
        ("m,n,k,time_us\n1,1,1,0", "line 2: time_us is 0"),
        ("m,n,k,dtype,time_us\n1,1,1,bf61,1", "did you mean 'bf16'"),
        ("m,n,k,dtype,time_us\n1,1,1,fp8,1\n1,1,1,,1", "line 3: dtype is empty"),
        ("device,m,n,k,time_us\nA100,1,1,1,1\nH100,1,1,1,1", "2 devices"),
        ("m,n,k,time_us\n10000,10000,10000,2", "line 2: this is 1,000,000 TFLOP/s"),
    ],
)
def test_bad_timings_are_refused_with_their_cause(read, text, message):
    with pytest.raises(ScenarioError, match=message):
        fit_curves(DEVICE, read(text))
