import pickle

from streamseg import SettingsError


def test_the_message_is_the_reason_and_the_remedy_also_in_another_process():
    error = pickle.loads(pickle.dumps(SettingsError("hop is 9.", "Give less.")))
    assert (str(error), error.reason, error.remedy) == ("hop is 9. Give less.", "hop is 9.", "Give less.")
