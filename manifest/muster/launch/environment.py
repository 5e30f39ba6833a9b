"""The environment variables that may steer an instance, so that a pass is not carried past their change."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping

from muster.digests import file_digest
from muster.launch.linkage import preloaded
from muster.launch.variable_names import mentions
from muster.model.targets import vendor_of

#: These differ from job to job. What they lead to is compared instead: the files, and the device's model.
_OF_THE_JOB = re.compile(
    r"_|CI|HOME|HOSTNAME|LANG|LANGUAGE|LOGNAME|(OLD)?PWD|(LD_LIBRARY_|PYTHON)?PATH|SHELL|SHLVL|TERM|TE?MP(DIR)?"
    r"|TZ|USER|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|CUDA_(HOME|PATH|CACHE_PATH)|(HIP|ROCM)_(HOME|PATH)"
    r"|(BUILDKITE|CI|GIT|GITHUB|LC|MUSTER|PYTEST|RUNNER|SLURM|SSH|XDG)_.*"
    r"|(BUILD|JOB|NODE)_(ID|NAME|NUMBER|TAG|URL)|WORKSPACE|COLUMNS|DISPLAY|ENV|HOST|LINES|NAME|PORT|VERSION"
    r"|(LOCAL_|GROUP_|NODE_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)"
)
#: So does the path of a log, as in `CUBLASLT_LOG_FILE=/tmp/job7.log`.
_LOG = re.compile(r"(\w+_)?LOG(_?(FILE|DIR|PATH|DEST)\w*)?=/")
#: These look as if they describe a job or a session, so they count only for a file that names them.
_LIKE_THE_JOBS = re.compile(
    r"(.*_)?((UU|GU|[PU]|JOB|BUILD|RUN)?ID|TOKEN|SECRET|PASS(WORD)?|KEY|CREDENTIALS?|AUTH|UR[IL]|PROXY|ADDR(ESS)?"
    r"|HOST(NAME)?|PORT|SOCK(ET)?|SHA1?|COMMIT|REV(ISION)?|BRANCH|REF|TAG|NUMBER|NAME|ATTEMPT|RANK|DATE"
    r"|TIME(STAMP)?|SESSION|COOKIE|WORKSPACE)"
    r"|(ACTIONS|AGENT|AWS|BAZEL|BUILD|CHANGE|CIRCLE|CODEBUILD|CONDA|DBUS|DRONE|EXECUTOR|GH|GITLAB|HUDSON"
    r"|JENKINS|JOB|JOURNAL|KUBERNETES|LS[BF]?|NODE|OMPI|PBS|PIP|PMIX?|RUN|SBATCH|SGE|SLURMD|SRUN|STAGE|SUDO"
    r"|SYSTEMD?|TEAMCITY|TERM|TMUX|TORCHELASTIC|TRAVIS|UV|VIRTUAL|VSCODE)(_.*)?"
    r"|EDITOR|VISUAL|BROWSER|(MAN)?PAGER|LESS\w*|COLORTERM|COLORFGBG|(NO_|FORCE_|CLI)COLOR|MAIL|MOTD_SHOWN"
    r"|HIST\w*(SIZE|FILE|CONTROL)|(MAN|INFO)PATH|PROMPT_COMMAND|XAUTHORITY|DEBIAN_FRONTEND"
    r"|PYTHON(UNBUFFERED|DONTWRITEBYTECODE|IOENCODING)|(CARGO|GRADLE|HF|JAVA|RUSTUP)_HOME|GO(PATH|ROOT)"
    r"|(BASH|DESKTOP|GNOME|ITERM|KITTY|NVM|PYENV|VTE|WAYLAND|WSL|ZSH)_.*"
    r"|.*_PORT_\d+_(TCP|UDP).*|Image(OS|Version)|KRB5CCNAME|PS1|STY|WINDOWID|TRACEPARENT",
    re.IGNORECASE,
)
#: So do those whose value is a UUID, a hash or a URL. Their hashes are marked.
_LIKE_AN_ID, _ID_MARK = re.compile(r"[\da-fA-F][\da-fA-F-]{15,}|https?://.*"), "id:"
#: The loader and the drivers are none of an instance's files, and runtimes put some names together.
_OF_ALL = ("LD_PRELOAD", "LD_AUDIT", "GLIBC_TUNABLES", "DNNL_", "ONEDNN_")
_OF_VENDOR = {"nvidia": ("CUDA_", "NVIDIA_", "CUBLAS"), "amd": ("AMD_", "GPU_", "HIP", "HSA_", "ROC")}
#: It stands among the variables, for the bytes of those libraries and for all that may steer them.
_PRELOADED = "LD_PRELOAD's libraries"


def hashed_variables() -> dict[str, str]:
    """A hash of the value of each of this process's variables, apart from those that describe the job."""
    return {
        name: _ID_MARK * bool(_LIKE_AN_ID.fullmatch(value)) + hashlib.sha256(os.fsencode(value)).hexdigest()
        for name, value in sorted(os.environ.items())
        if name and not _OF_THE_JOB.fullmatch(name) and not _LOG.match(f"{name}={value}")
    }


def hashed_environment() -> dict[str, str]:
    """Those hashes, and one of the libraries that are preloaded."""
    variables = hashed_variables()
    if files := preloaded():
        variables[_PRELOADED] = hash_of([*map(file_digest, files), steering(variables, files)])
    return variables


def is_like_the_jobs(name: str, hashed: str) -> bool:
    return hashed.startswith(_ID_MARK) or bool(_LIKE_THE_JOBS.fullmatch(name))


def steering_names(environment: Mapping[str, str], files: Iterable[str], target: str = "host") -> list[str]:
    """Those variables of a hashed environment that may steer the code in some files.

    Code that makes up names as it runs may read any, so nearly every variable counts for it.
    """
    prefixes = _OF_ALL + _OF_VENDOR.get(vendor_of(target) or "", ())
    found = [mentions(file, tuple(environment)) for file in files]
    named, reads_any = frozenset().union(*(own.names for own in found)), any(own.makes_names for own in found)
    return [
        name
        for name, hashed in environment.items()
        if name in named or name.startswith(prefixes) or (reads_any and not is_like_the_jobs(name, hashed))
    ]


def steering(environment: Mapping[str, str], files: Iterable[str], target: str = "host") -> str:
    """One hash of those variables of a hashed environment that may steer the code in some files."""
    return hash_of([(name, environment[name]) for name in steering_names(environment, files, target)])


def hash_of(parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]
