def test_a_quick_launch_does_what_tritons_does_whatever_changes(run_scripted):
    run_scripted("launches")
