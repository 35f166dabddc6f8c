import threading

from tcjax.data.features.folder import FeatureFolder


def test_extractions_into_one_folder_take_turns(tmp_path):
    entered = threading.Event()

    def second():
        with FeatureFolder(tmp_path / "features/../features") as folder:
            folder.open("encoder", 1.0, ())
            entered.set()

    with FeatureFolder(tmp_path / "features") as folder:
        folder.open("encoder", 1.0, ())
        (thread := threading.Thread(target=second)).start()
        assert not entered.wait(0.1)
    thread.join()
    assert entered.is_set()
