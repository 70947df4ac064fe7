from config.settings import Settings


def local_path(url):
    return Settings(database_url=f"postgresql://{url}").local_path


def test_urls_that_may_name_different_databases_share_no_lock_or_index():
    """With a shared socket, the first process would serve the second from the wrong database."""
    urls = ["postgres.one@host/db", "postgres.two@host/db"]
    urls += [f"host/db?{name}={value}" for name in ("schema", "options", "user") for value in "ab"]
    assert len(set(map(local_path, urls))) == len(urls)


def test_the_password_and_the_timeout_do_not_affect_the_local_path():
    assert local_path("me:old@host/db") == local_path("me:new@host/db?connect_timeout=9")
