from hushcount.cli._store import BehindProxy, CaFile, Certificate, Host, Port, StoreFile, StudyFile, TlsKey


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
    from hushcount.study import locking as lock
    from hushcount.study.schema import load_study
    from hushcount.study.servers.server import serve

    loaded = load_study(study)
    locked, path = lock.current(loaded), store or loaded.store
    serve(
        locked,
        loaded.models,
        path,
        host,
        port,
        certificate=certificate,
        key=key,
        behind_proxy=behind_proxy,
        ca_file=ca_file,
    )
