from wellhead.cloud.client.naming import named
from wellhead.cloud.storage.folder import DataFolder


def test_a_named_folder_whose_aggregator_runs_comes_before_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("WELLHEAD_URL", "http://127.0.0.1:1,http://127.0.0.1:2")
    monkeypatch.setenv("WELLHEAD_TOKEN", "one,two")
    folder = DataFolder(tmp_path)

    def reached():
        return [(each.url, each.token) for each in named([tmp_path])]

    assert len(reached()) == 2
    with folder.hold():
        folder.remember(url="http://127.0.0.1:3")
        assert reached() == [("", "")]
        folder.remember(url="http://127.0.0.1:2")
        assert reached() == [("http://127.0.0.1:2", "two")]
