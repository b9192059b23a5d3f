import multiprocessing
import os
import signal

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, Ray then keeps to loopback.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

# Otherwise each worker of an AsyncVectorEnv imports torch anew.
multiprocessing.set_forkserver_preload(["stable_baselines3"])

# A shell starts background jobs with Ctrl-C ignored, and some tests stop endless runs with it.
signal.signal(signal.SIGINT, signal.default_int_handler)
