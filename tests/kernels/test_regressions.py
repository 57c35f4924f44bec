"""Miscompilations and compiler crashes that were found once, each as its smallest program."""

import re

import pytest
import torch

import tgc
from tests.kernels.compiling import compiled, meta, searches
from tests.kernels.support import DEVICE, E4M3
from tgc.cli import main
from tgc.runtime.launch.recipe import Integer
from tgc.runtime.schedules.preference import Preference, forced


def for_each(body, params=""):
    """`y[n]` is what `body` leaves in `s`."""
    return tgc.compile(
        f"""pub fn f<N>(x: &DenseTensor<[N], i64>, {params}) -> DenseTensor<[N], i64> {{
            let mut y = empty_like(x);
            par for n in 0..N {{
                let mut s: i64 = 0;
                {body}
                y[n] = s;
            }}
            y
        }}"""
    ).f


def test_a_range_keeps_its_start_when_the_body_assigns_it():
    f = for_each("let mut v = x[n]; for i in v..4 { v += 10; s += i; }")
    assert f(torch.arange(4, device=DEVICE)).tolist() == [6, 6, 5, 3]


@pytest.mark.parametrize("step", [150, 256, 300])
def test_a_step_need_not_fit_the_counter(step):
    x, want = torch.zeros(1, dtype=torch.int64, device=DEVICE), sum(range(-100, 100, step))
    assert for_each("for i in (-100i8..100i8).step_by(by) { s += i as i64; }", "by: usize")(x, step).item() == want
    source = """pub fn f(x: &mut DenseTensor<[1], i64>, by: usize) {
        par for i in (-100i8..100i8).step_by(by) { x[0].atomic_add(i as i64); }
    }"""
    tgc.compile(source).f(x, step)
    assert x.item() == want


def test_a_range_may_span_all_of_i64():
    f = for_each(f"for i in (i64::MIN..i64::MAX).step_by({2**62}) {{ s += 1; }}")
    assert f(torch.arange(1, device=DEVICE)).item() == 4


def test_a_loop_that_a_constant_rules_out_compiles():
    source = """pub fn f<N>(x: &mut DenseTensor<[N], f32>, go: bool) {
        par for n in tiles(N) {
            let mut i = 0;
            while go && i < 3 { x[n] += 1.0; i += 1; }
        }
    }"""
    [kernel] = compiled("sm_90", tgc.compile(source).f, meta(100, dtype=torch.float32), False)
    assert "st.global" not in kernel.asm["ptx"]


def test_an_arm_that_only_analysis_finds_dead_compiles():
    source = """pub fn f<N>(x: &mut DenseTensor<[N], f32>, k: &DenseTensor<[], i32>) {
        par for n in tiles(N) {
            if k[] != k[] {
                x[n] = 1.0;
                while k[] == k[] { x[n] = 2.0; }
            }
        }
    }"""
    [kernel] = compiled("sm_90", tgc.compile(source).f, meta(100, dtype=torch.float32), meta(dtype=torch.int32))
    assert "st.global" not in kernel.asm["ptx"]


def test_a_split_sum_of_narrow_integers_wraps():
    source = """pub fn f<M, N>(x: &DenseTensor<[M, N], i8>) -> DenseTensor<[M], i32> {
        let mut y = empty::<i32>([M]);
        par for m in tiles(M) {
            let mut total = zeros::<i8>([m]);
            for n in tiles(N, size = 16) { total += x[m, n].max(n); }
            y[m] = total as i32;
        }
        y
    }"""
    with forced(Preference("split")):
        assert tgc.compile(source).f(torch.full((1, 48), 100, dtype=torch.int8, device=DEVICE)).item() == 44


def test_positions_in_a_huge_literal_dimension_widen():
    source = """pub fn f(x: &mut DenseTensor<[1500000000], i64>) {
        par for i in 0..1500000000 { x[i] = (i * 4) as i64; }
    }"""
    for strategy, four in ("direct", r"muli .*c4_i64 : i64"), ("bundle", r"dense<4> : tensor<\d+xi64>"):
        with forced(Preference(strategy)):
            [kernel] = compiled("sm_90", tgc.compile(source).f, meta(1_500_000_000, dtype=torch.int64))
        assert re.search(four, kernel.asm["ttir"])


@pytest.mark.parametrize("test", ["n <= m + shift", "n - shift <= m"])
@pytest.mark.parametrize("shift", [2**63 - 20, -(2**63) + 3, 5])
def test_a_peeled_test_wraps_as_it_does_in_the_source(test, shift):
    source = f"""pub fn f<N>(x: &DenseTensor<[N, N], f16>, shift: usize) -> DenseTensor<[N, N], f32> {{
        let mut y = empty::<f32>([N, N]);
        par for m in tiles(N) {{
            let d = whole(N);
            for n in tiles(N) {{
                let score = dot(x[m, d], x[n, d]);
                y[m, n] = if {test} {{ score }} else {{ 0.0 }};
            }}
        }}
        y
    }}"""
    m, n = torch.arange(40)[:, None], torch.arange(40)
    with forced(Preference(tile=16)):
        got = tgc.compile(source).f(torch.ones(40, 40, dtype=torch.float16, device=DEVICE), shift)
    assert torch.equal(got.cpu() > 0, n <= m + shift if test.startswith("n <=") else n - shift <= m)


def test_a_literal_takes_an_fp8_suffix():
    source = "pub fn f<N>(x: &mut DenseTensor<[N], f8e4m3>) { par for n in tiles(N) { x[n] = 0.3f8e4m3; } }"
    x = torch.zeros(2, device=DEVICE).to(E4M3)
    tgc.compile(source).f(x)
    assert x.float().tolist() == [0.3125, 0.3125]


def product(elem, left, params=""):
    """Adds to `c` the product of `left` and `b`."""
    total = {"i8": "i32", "f16": "f32"}.get(elem, elem)
    return tgc.compile(
        f"""pub fn f<N>(c: &mut DenseTensor<[N, N], {total}>, b: &DenseTensor<[N, N], {elem}>, {params}) {{
            par for (m, n) in tiles(N, N) {{
                let mut acc = c[m, n];
                for k in tiles(N) {{ acc += dot({left}, b[k, n]); }}
                c[m, n] = acc;
            }}
        }}"""
    ).f


def test_an_f64_product_of_narrow_reads_compiles():
    f, c = product("f64", "a[m, k] as f64", "a: &DenseTensor<[N, N], u8>"), meta(64, 64, dtype=torch.float64)
    with forced(Preference(tile=32)):
        [kernel] = compiled("sm_90", f, c, torch.empty_like(c), meta(64, 64, dtype=torch.uint8))
    assert "mma" in kernel.asm["ptx"]


@pytest.mark.parametrize("tile", [16, 64])
def test_a_sum_of_i8_products_wraps(tile):
    f = product("i8", "b[m, k]")
    c, b = torch.full((64, 64), 2**31 - 1, dtype=torch.int32, device=DEVICE), torch.ones(64, 64, dtype=torch.int8)
    with forced(Preference(tile=tile)):
        f(c, b.to(DEVICE))
        [kernel] = compiled("sm_90", f, c.to("meta"), b.to("meta"))
    assert (c == 63 - 2**31).all()
    # An instruction that saturates must not be given the running sum.
    assert ("satfinite" in kernel.asm["ptx"]) == ("arith.maxsi %" in kernel.asm["ttir"]) == (tile == 16)


def test_a_tile_of_indices_is_not_read_by_tma():
    f = product("f16", "b[m, ids[m, k]]", "ids: &DenseTensor<[N, N], i32>")
    args = (meta(256, 256, dtype=dtype) for dtype in (torch.float32, torch.float16, torch.int32))
    with forced(Preference(tile=32, tma="loads", num_stages=3)):
        [kernel] = compiled("sm_90", f, *args)
    assert "tensordesc<tensor<32x32xsi32" not in kernel.asm["ttir"]
    assert "cp.async.bulk.tensor" in kernel.asm["ptx"]


@pytest.mark.parametrize(
    "bound",
    ["2 - n", "-n + 16", "n + n", "n + 16 * ids[n] as usize", "n - 16 * ids[n] as usize", "(32 - n as i32) as usize"],
)
def test_a_sum_of_positions_is_compared_for_each_element(bound):
    f = tgc.compile(f"""
        pub fn f<M, N>(y: &mut DenseTensor<[N, M], i32>, ids: &DenseTensor<[N], i32>) {{
            par for (n, m) in (tiles(N, size = 32), tiles(M, size = 64)) {{
                y[n, m] = if m >= {bound} {{ 7 }} else {{ 9 }};
            }}
        }}
    """).f
    y, ids = torch.zeros(64, 64, dtype=torch.int32, device=DEVICE), torch.ones(64, dtype=torch.int32, device=DEVICE)
    f(y, ids)
    limit = re.sub(r" as \w+", "", bound).replace("ids[n]", "1")
    assert y.tolist() == [[7 if m >= eval(limit, {"n": n}) else 9 for m in range(64)] for n in range(64)]
    [kernel] = compiled("sm_90", f, y.to("meta"), ids.to("meta"))
    [stored, *_] = re.findall(r"st\.global\.v4\.b32 \[.*?\], \{ (.*?) \}", kernel.asm["ptx"])
    assert len(set(stored.split(", "))) >= (2 if bound == "n + n" else 4)


def test_a_difference_of_two_axes_keeps_its_vector_loads():
    f = tgc.compile("""pub fn f<M, N>(y: &mut DenseTensor<[M, N], bf16>, v: &DenseTensor<[N], bf16>) {
        par for (m, n) in tiles(M, N) { y[m, n] = v.get([n - 16 * m], 0.0); }
    }""").f
    with forced(Preference(tile=64)):
        [kernel] = compiled("sm_90", f, meta(256, 256), meta(256))
    assert set(re.findall(r"ld\.global[.\w]*", kernel.asm["ptx"])) == {"ld.global.v4.b32"}


def test_a_tile_of_padding_alone_raises_nothing():
    f = tgc.compile("""pub fn f<M, N>(x: &DenseTensor<[M, N], f32>, y: &mut DenseTensor<[M], f32>) {
        par for m in tiles(M) {
            let n = whole(N);
            y[m] = x[m + (N == 0) as usize, (n + 1) % N].sum(n);
        }
    }""").f
    y = torch.ones(3, device=DEVICE)
    f(torch.empty(3, 0, device=DEVICE), y)
    assert not y.any()


@pytest.mark.parametrize(("name", "dtype"), [("f32", torch.float32), ("bool", torch.bool), ("f8e4m3", E4M3)])
def test_a_loop_may_transpose_the_tile_that_it_carries(name, dtype):
    f = tgc.compile(f"""pub fn f<N>(x: &DenseTensor<[N], {name}>, y: &mut DenseTensor<[], f32>, turns: usize) {{
        par for once in 0..1 {{
            let i = whole(N);
            let (j, k) = (i.twin(), i.twin());
            let mut v = if i < j {{ x[i] }} else {{ x[0] }};
            for turn in 0..turns {{
                v = v.rename(i, k).rename(j, i).rename(k, j);
            }}
            y[] = (v as f32 * i as f32).sum(i).sum(j);
        }}
    }}""").f
    x, y = (torch.arange(37, device=DEVICE) % 2).to(dtype), torch.zeros((), device=DEVICE)
    f(x, y, 3)
    assert y.item() == sum(j for i in range(1, 37, 2) for j in range(i + 1, 37))
    assert compiled("sm_90", f, x.to("meta"), y.to("meta"), 3)


def test_an_unsafe_update_reads_before_any_thread_writes():
    f = tgc.compile("""pub fn f<N>(y: &mut DenseTensor<[N], f32>, p: &DenseTensor<[N], i64>) {
        par for n in tiles(N) { unsafe { y[p[n]] += 1.0; y[p[n]] *= 3.0; } }
    }""").f
    y, p = torch.arange(5.0, device=DEVICE), torch.tensor([3, 0, 4, 1, 2], device=DEVICE)
    f(y, p)
    assert y.tolist() == [3, 6, 9, 12, 15]
    [kernel] = compiled("sm_90", f, y.to("meta"), p.to("meta"))
    steps = re.findall(r"tt\.store|gpu\.barrier|ttg\.barrier", kernel.asm["ttir"])
    assert [step.split(".")[1] for step in steps] == ["barrier", "store", "barrier", "barrier", "store"]


def test_a_gather_may_decide_what_is_read_beside_a_product():
    f = tgc.compile("""pub fn f<N>(
        y: &mut DenseTensor<[N, N], f32>, x: &DenseTensor<[N, N], bf16>, v: &DenseTensor<[N, N], i64>,
        c: &DenseTensor<[N], f32>, t: &DenseTensor<[N], f32>, i: &DenseTensor<[N], i64>, u: &DenseTensor<[N], i64>,
    ) {
        par for (m, n) in tiles(N, N) {
            let mut s = (if c[n] < t[i[n]] { u[n] } else { v[n, m] }) as f32;
            for k in tiles(N) { s += dot(x[n, k], x[m, k]); }
            y[m, n] = s;
        }
    }""").f
    i = torch.arange(64, device=DEVICE)
    y, x = torch.empty(64, 64, device=DEVICE), torch.ones(64, 64, dtype=torch.bfloat16, device=DEVICE)
    args = y, x, i.repeat(64, 1), i.float(), i.float(), i.flip(0), -i
    with forced(Preference(tile=64)):
        f(*args)
        assert compiled("sm_90", f, *(arg.to("meta") for arg in args))
    assert torch.equal(y, 64.0 + torch.where(i < 32, -i, i[:, None]))


@pytest.mark.parametrize("index", ["(if v > 0.0 { m % 2 } else { 0 }).max(m)", "(m % 2).sum(m) % 2"])
def test_a_scalar_index_of_a_block_may_reduce_over_an_axis(index):
    f = tgc.compile(f"""pub fn f<M, N>(x: &DenseTensor<[2, M, N], f32>, y: &mut DenseTensor<[M, N], f32>) {{
        par for n in tiles(N) {{ let m = whole(M); let v = m as f32; y[m, n] = x[{index}, m, n]; }}
    }}""").f
    x, y = 1 + torch.rand(2, 18, 32, device=DEVICE), torch.empty(18, 32, device=DEVICE)
    with forced(Preference(tma="all")):
        f(x, y)
    assert torch.equal(y, x[1])


def test_a_size_that_overflows_wraps_before_the_launch():
    f = tgc.compile("""pub fn f<N>(y: &mut DenseTensor<[N], i64>) {
        par for n in tiles(N) { y[n] = (9223372036854775807 + N) as i64; }
    }""").f
    f(y := torch.zeros(3, dtype=torch.int64, device=DEVICE))
    assert y.tolist() == [2 - 2**63] * 3
    [search] = searches("sm_90", f, y.to("meta"))
    [launch] = search.recipe(search.candidates()[0]).launches
    assert {arg.value for arg in launch.args if isinstance(arg, Integer)} == {3, 2 - 2**63}


def test_a_size_that_overflows_wraps_on_the_host():
    f = tgc.compile("pub fn f<N>(x: &DenseTensor<[N], f32>) -> usize { 9223372036854775807 + N }").f
    assert f(torch.zeros(3, device=DEVICE)) == 2 - 2**63


def test_a_range_of_tiles_may_use_a_counter_that_does_not_start_at_zero():
    f = tgc.compile("""pub fn f<B, S>(y: &mut DenseTensor<[B, S], i64>, lengths: &DenseTensor<[B], i64>) {
        par for (b, s) in (1..B, tiles(S, range = b..=lengths[b])) { y[b, s] = 1; }
    }""").f
    y = torch.zeros(3, 4, dtype=torch.int64, device=DEVICE)
    f(y, torch.tensor([3, 2, 2**63 - 1], device=DEVICE))
    assert y.tolist() == [[0, 0, 0, 0], [0, 1, 1, 0], [0, 0, 1, 1]]
    assert compiled("sm_90", f, y.to("meta"), y[:, 0].to("meta"))


@pytest.mark.parametrize(
    ("of", "most"), [("u8", 255), ("i8", 127), ("u32", 2**32 - 1), ("usize", 2**63 - 1), ("u64", 2**64 - 1)]
)
@pytest.mark.parametrize(
    ("values", "offsets"),
    [("a..=b", [0, 1, 2, 3, 4]), ("(a..=b).rev()", [4, 3, 2, 1, 0]), ("(a..=b).step_by(2)", [0, 2, 4]), ("b..=a", [])],
)
def test_an_inclusive_range_reaches_the_greatest_value_of_its_type(of, most, values, offsets):
    turn = "v = v * 10 + (i - a) as i64 + 1;"
    module = tgc.compile(f"""type Y = DenseTensor<[3], i64>;
    pub fn host(a: {of}, b: {of}) -> i64 {{ let mut v = 0i64; for i in {values} {{ {turn} }} v }}
    pub fn tiles_(y: &mut Y, a: {of}, b: {of}) {{
        par for once in 0..1 {{
            let mut v = 0i64;
            for i in {values} {{ {turn} }}
            y[0] = v;
            v = 0;
            for i in {values} {{ if v < 0 {{ break; }} {turn} }}
            y[1] = v;
        }}
        par for i in {values} {{ y[2].atomic_add((i - a) as i64 + 1); }}
    }}
    #[jit] #[grid(1)]
    pub fn pointers(y: &mut Y, a: {of}, b: {of}) {{
        let mut v = 0i64;
        for i in {values} {{ {turn} }}
        triton::store(y, v);
    }}""")
    want = int("".join(str(offset + 1) for offset in offsets) or 0)
    y, z = (torch.zeros(3, dtype=torch.int64, device=DEVICE) for _ in range(2))
    module.tiles_(y, most - 4, most)
    module.pointers(z, most - 4, most)
    assert [module.host(most - 4, most), z[0].item()] == [want, want]
    assert y.tolist() == [want, want, sum(offsets) + len(offsets)]
    if of in ("u8", "usize"):
        assert all(compiled("sm_90", f, y.to("meta"), most - 4, most) for f in (module.tiles_, module.pointers))


def test_a_literal_range_may_end_at_the_greatest_value():
    f = tgc.compile("pub fn f() -> usize { let mut n = 0; for i in 0u8..=255u8 { n += 1; } n }").f
    assert f() == 256


@pytest.mark.parametrize(("index", "use"), [("N / 2", "overwrite"), ("at[] as usize", "update")])
def test_tuning_uses_a_copy_where_data_decide_what_is_stored(index, use, tmp_path):
    source = tmp_path / "marks.tg"
    source.write_text(f"""fn mark<N>(y: &mut DenseTensor<[N], f32>, p: usize) where N > 7 {{
        y[p % 4 + 3] = 1.0;
    }}
    pub fn f<N>(at: &DenseTensor<[], i64>, y: &mut DenseTensor<[N], f32>) {{
        par for once in 0..1 {{ mark(&mut y, {index}); }}
    }}""")
    assert main(["compile", str(source)]) == 0
    assert f'use="{use}"' in source.with_suffix(".py").read_text()


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (") { par for once in 0..1 { y[-1] = 0; } }", "write `N - 1`"),
        (", step: usize = y.stride(0)) {}", "cannot stand in a default"),
        (") { par for (b, n) in tiles(1, N) { put(y, b, n); } }", "empty-pack-index"),
    ],
)
def test_what_would_give_a_wrong_number_is_refused(rest, message):
    with pytest.raises(tgc.CompileError, match=message):
        tgc.compile(f"""fn put<..B, N>(y: &mut DenseTensor<[..B, N], i32>, b: Axis<B>, n: Axis<N>) {{ y[b, n] += 1; }}
        pub fn f<N>(y: &mut DenseTensor<[N], i32>{rest}""")


def test_zeros_with_no_memory_are_refused_on_a_warm_call():
    tgc.ops.softmax(torch.ones(2, 4, device=DEVICE))
    with pytest.raises(tgc.LaunchError, match="no memory"):
        tgc.ops.softmax(torch._efficientzerotensor((2, 4), device=DEVICE))


@pytest.mark.parametrize(
    ("strategy", "nest"),
    [
        ("split", "for k in tiles(N, range = ..s as usize) { ADD }"),
        ("split_inner", "for _ in 0..s { for k in tiles(N) { ADD } }"),
    ],
)
def test_a_split_loop_keeps_a_bound_that_is_its_own_sum(strategy, nest):
    f = for_each("s = 2; " + nest.replace("ADD", "s += x[k].sum(k);"))
    with forced(Preference(strategy, tile=2)):
        got = f(torch.ones(3, dtype=torch.int64, device=DEVICE))
    assert got.tolist() == [4 if strategy == "split" else 8] * 3


@pytest.mark.parametrize(("counter", "taken"), [("1..N", slice(1, None)), ("(0..N).step_by(2)", slice(0, None, 2))])
def test_a_bundled_counter_indexes_a_dimension_whose_size_the_kernel_lacks(counter, taken):
    text = f"pub fn f<N>(x: &mut DenseTensor<[N], f32>) {{ par for n in {counter} {{ x[n] += 1.0; }} }}"
    got, want = torch.zeros(2, 9, device=DEVICE)
    with forced(Preference("bundle", tile=4)):
        tgc.compile(text).f(got)
    want[taken] = 1
    assert torch.equal(got, want)


@pytest.mark.parametrize("index", ["x[n] as usize", "(x[n] > 1.0) as usize"])
def test_a_derived_gradient_keeps_the_cast_of_an_index_that_is_no_integer(index):
    f = tgc.compile(
        f"""#[derive(Backward)]
        pub fn f<N, V>(x: &DenseTensor<[N], f32>, slopes: &DenseTensor<[V], f32>) -> DenseTensor<[N], f32> {{
            let mut y = empty_like(x);
            par for n in tiles(N) {{ y[n] = x[n] * slopes[{index}]; }}
            y
        }}"""
    ).f
    x, slopes = (torch.tensor(each, device=DEVICE, requires_grad=True) for each in ([0.5, 1.5, 1.25], [2.0, 3.0]))
    f(x, slopes).sum().backward()
    assert (x.grad.tolist(), slopes.grad.tolist()) == ([2, 3, 3], [0.5, 2.75])
