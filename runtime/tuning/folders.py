"""Where tgc keeps things by default. A standalone file, which needs only torch and Triton, has its own version."""

import platformdirs

CACHE = platformdirs.user_cache_dir("tgc")
