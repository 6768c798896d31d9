//! Starting and stopping the daemon from the command line.

use rustix::process::Signal;
use tactus_tests::{Lab, count, text};

#[test]
fn start_stop_home_and_start_again() {
    let mut lab = Lab::running("");
    assert_eq!(lab.tactus("status").ok()["state"], "idle");
    assert_eq!(lab.tactus("start --seed 4").ok()["state"], "running");
    lab.tactus("start").refused(&["running", "`stop`"]);
    lab.tactus("home").refused(&["running"]);
    lab.wait_for_tick(25);

    let stopped = lab.tactus("stop").ok();
    assert_eq!(stopped["state"], "idle");
    assert_eq!(stopped["reason"], "stopped by the operator");
    assert!(stopped["last_episode"]["success"].is_null());

    lab.tactus("start")
        .refused(&["arms.main.home", "send `home`"]);
    assert_eq!(lab.tactus("home").ok()["reason"], "at home");
    lab.tactus("start --seed 4").ok();
    let second = lab.wait_for_end();
    assert_eq!(
        (count(&second["episode"]), second["success"].as_bool()),
        (2, Some(true))
    );

    // Replay starts from nothing, so the second episode kept nothing of the first.
    lab.shut_down();
    lab.assert_replays(&stopped["last_episode"]);
    lab.assert_replays(&second);
}

#[test]
fn stop_interrupts_homing() {
    let lab = Lab::running("");
    lab.tactus("start").ok();
    lab.wait_for_tick(30);
    lab.tactus("stop").ok();

    std::thread::scope(|scope| {
        let homing = scope.spawn(|| lab.tactus("home"));
        lab.wait_for(|status| status["state"] == "homing");
        lab.tactus("stop").ok();
        homing
            .join()
            .unwrap()
            .refused(&["did not get there", "stopped by the operator"]);
    });
    lab.tactus("start").refused(&["send `home`"]);
}

#[test]
fn stop_ends_a_demo_of_many_episodes() {
    let mut lab = Lab::default();
    lab.spawn(&format!(
        "demo --episodes 5 --record out --listen {}",
        Lab::ENDPOINT
    ));
    lab.wait_for(|status| count(&status["tick"]) > 5);
    lab.tactus("stop");

    assert!(lab.wait_for_exit().success());
    assert!(lab.path("out/episode-000001.mcap").exists());
    assert!(!lab.path("out/episode-000002.mcap").exists());
}

#[test]
fn recording_is_closed_on_sigterm_and_readable_after_sigkill() {
    for signal in [Signal::TERM, Signal::KILL] {
        let mut lab = Lab::default();
        lab.spawn(&format!(
            "demo --wait --record out --listen {}",
            Lab::ENDPOINT
        ));
        lab.tactus("start").ok();
        lab.wait_for_tick(50);
        lab.signal(signal);
        lab.wait_for_exit();

        let replay = lab.tactus("replay out/episode-000001.mcap").ok();
        assert!(count(&replay["ticks"]) >= 16, "{replay}");
        assert!(replay["first_divergence"].is_null());
        assert_eq!(replay["incomplete"].is_null(), signal == Signal::TERM);

        // Whatever the daemon was doing, it comes back idle.
        lab.spawn(&format!(
            "demo --wait --record out --listen {}",
            Lab::ENDPOINT
        ));
        assert_eq!(lab.tactus("status").ok()["state"], "idle");
    }
}

#[test]
fn missing_daemon_wrong_robot_and_taken_endpoint_are_named() {
    Lab::default()
        .tactus("stop")
        .refused(&["no daemon answers", "--connect"]);

    let lab = Lab::running("");
    lab.tactus("start --robot other")
        .refused(&["tactus/other/status", "--robot"]);
    lab.tactus("start --robot *").refused(&["--robot"]);
    lab.tactus("run --config rig.toml")
        .refused(&["cannot listen", "zenoh.listen"]);
    assert_eq!(text(&lab.tactus("status").ok()["state"]), "idle");
}
