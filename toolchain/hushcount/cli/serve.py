from contextlib import closing

from hushcount.cli._options import BehindProxy, CaFile, Certificate, Host, Port, StoreFile, StudyFile, TlsKey


def command(
    study: StudyFile,
    store: StoreFile = None,
    host: Host = "127.0.0.1",
    port: Port = 8750,
    certificate: Certificate = None,
    key: TlsKey = None,
    behind_proxy: BehindProxy = False,
    ca_file: CaFile = None,
) -> None:
    """Hand out the lock and the models, and take donors' reports."""
    from hushcount.core.wire import is_loopback
    from hushcount.study import locking
    from hushcount.study.schema import load_study
    from hushcount.study.servers.app import make_app
    from hushcount.study.servers.server import CLOSING_SECONDS, check_exposure, run
    from hushcount.study.servers.store import Store

    loaded = load_study(study)
    lock = locking.current(loaded)
    check_exposure(host, encrypted=behind_proxy or certificate is not None)
    with closing(Store(store or loaded.store)) as opened:
        app = make_app(lock, loaded.models, opened, ca_file, is_local=is_loopback(host) and not behind_proxy)
        run(app, host, port, certificate, key)
        opened.empty_log(CLOSING_SECONDS)  # Closing does that only if nobody else has the store open.
