"""From a configuration to its launches."""

from tests.kernels.compiling import meta, searches
from tgc import ops
from tgc.runtime.schedules.preference import Preference, forced


def test_a_loop_with_more_tiles_than_hip_can_launch_becomes_persistent():
    with forced(Preference(tile=1)):
        [search] = searches("gfx942", ops.softmax, meta(2**26, 8))
        [launch] = search.recipe(search.settled()).launches
    assert launch.grid[0] * launch.num_warps * 64 < 2**32
    assert launch.args[launch.kernel.arg_names.index("PERSISTENT")]
