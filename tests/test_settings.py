from dagwright.settings import load_settings


def test_env_file_saved_on_windows_is_read(workspace):
    (workspace / ".env").write_bytes(b"\xef\xbb\xbfPLANNER_MODEL=ollama/x\r\nDAGWRIGHT_ALLOW_HOSTS=a.lan, b.lan\r\n")
    settings = load_settings()
    assert (settings.planner_model, settings.allow_hosts) == ("ollama/x", ("a.lan", "b.lan"))
    assert settings.workspace == workspace
