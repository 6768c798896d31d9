//! The beat on the real clock, with a late planner, a stalled loop and a stalled camera.

use rustix::process::Signal;
use serde_json::Value;
use tactus_tests::{Lab, count, text};

fn started(inject: &str) -> Lab {
    let lab = Lab::running(&format!("[sim.inject]\n{inject}\n"));
    lab.tactus("start --seed 1").ok();
    lab
}

/// Stops at `tick`, and asserts that every tick so far replays.
fn stop_and_replay(mut lab: Lab, tick: u64) -> Value {
    lab.wait_for_tick(tick);
    let outcome = lab.tactus("stop").ok()["last_episode"].clone();
    lab.shut_down();
    lab.assert_replays(&outcome);
    outcome
}

#[test]
fn run_with_random_planner_delays_replays_exactly() {
    let outcome = stop_and_replay(started("planner_delay_ms = [0, 300]"), 120);
    assert!(count(&outcome["late_plans"]) > 0);
}

#[test]
fn planner_late_by_1_or_4_ticks_is_in_the_status_and_memory_steps_on() {
    for (delay_ms, ticks) in [(100, 1), (300, 4)] {
        let lab = started(&format!("planner_delay_ms = [{delay_ms}, {delay_ms}]"));
        lab.wait_for(|status| {
            status["reason"] == format!("the plan in flight is late by {ticks} ticks")
        });

        assert!(count(&stop_and_replay(lab, 40)["late_plans"]) > 0);
    }
}

#[test]
fn planner_late_by_20_ticks_is_a_fault_that_latches_until_recover() {
    let mut lab = started("planner_delay_ms = [1400, 1400]");
    let outcome = lab.wait_for_end();
    assert!(
        text(&outcome["reason"]).contains("the plan from tick 0 is"),
        "{outcome}"
    );
    assert_eq!(
        (count(&outcome["ticks"]), outcome["fault"].as_bool()),
        (14, Some(true))
    );

    assert_eq!(lab.tactus("stop").ok()["state"], "fault");
    lab.tactus("start")
        .refused(&["fault is latched", "`recover`"]);
    assert_eq!(lab.tactus("recover").ok()["state"], "idle");

    // Start needs the home pose, so the late chunk has not moved the arm.
    lab.tactus("start").ok();
    assert_eq!(lab.wait_for_end()["ticks"], 14);
    lab.shut_down();
    lab.assert_replays(&outcome);
}

#[test]
fn overrun_is_worked_through_in_order_from_buffered_frames() {
    let outcome = stop_and_replay(started("tick_stall = { at_tick = 5, ms = 300 }"), 30);

    assert!(count(&outcome["overruns"]) >= 3, "{outcome}");
    assert_eq!(outcome["reused_frames"], 0);
}

#[test]
fn short_pause_of_the_whole_process_loses_no_tick() {
    let lab = started("");
    lab.wait_for_tick(5);
    lab.signal(Signal::STOP);
    std::thread::sleep(std::time::Duration::from_millis(220));
    lab.signal(Signal::CONT);

    assert!(count(&stop_and_replay(lab, 30)["overruns"]) >= 1);
}

#[test]
fn backlog_past_the_limit_is_a_fault() {
    let outcome = started("tick_stall = { at_tick = 5, ms = 800 }").wait_for_end();

    assert!(text(&outcome["reason"]).contains("tick 6 is"), "{outcome}");
    assert_eq!(
        (count(&outcome["ticks"]), outcome["fault"].as_bool()),
        (6, Some(true))
    );
}

#[test]
fn stale_camera_ends_the_episode_and_does_not_block_shutdown() {
    let mut lab = started("camera_stall = { at_tick = 3, ms = 60000 }");
    let outcome = lab.wait_for_end();
    assert!(
        text(&outcome["reason"]).contains("cameras.side sends no fresh frames"),
        "{outcome}"
    );
    assert_eq!(outcome["reused_frames"], 1);

    lab.tactus("recover").ok();
    lab.wait_for(|_| lab.tactus("start").stderr.contains("cameras.side"));
    lab.shut_down();
}
