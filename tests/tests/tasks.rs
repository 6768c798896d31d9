//! The tasks beyond `recall`: their experts on both arms, and their trained policies.

use serde_json::Value;
use tactus_tests::{Lab, count, repository, text};

const TASKS: [&str; 5] = ["recall", "count", "timer", "sequence", "transfer"];

fn results(report: &Value) -> &[Value] {
    report["results"].as_array().unwrap()
}

#[test]
fn expert_succeeds_through_the_servo_on_every_task_and_arm() {
    for (task, arm) in TASKS
        .into_iter()
        .flat_map(|task| ["franka", "rm65"].map(|arm| (task, arm)))
    {
        let line = format!("demonstrate --task {task} --arm {arm} --episodes 3 --record out");
        assert_eq!(Lab::default().tactus(&line).ok()["successes"], 3, "{line}");
    }
}

#[test]
fn policies_succeed_on_unseen_seeds_and_only_with_memory() {
    for options in [
        "--task count",
        "--task timer",
        "--task sequence",
        "--task sequence --policy memoact --arm rm65",
    ] {
        let eval = |more| {
            Lab::default()
                .tactus(&format!("eval {options} {more}"))
                .ok()
        };
        assert!(count(&eval("--episodes 10")["successes"]) >= 9, "{options}");
        assert!(
            count(&eval("--episodes 4 --memory off")["successes"]) <= 1,
            "{options}"
        );
    }
}

#[test]
fn timer_runs_late_if_steps_are_dropped_and_the_episode_still_replays() {
    let lab = Lab::default();
    let eval = lab
        .tactus("eval --task timer --episodes 2 --drop-steps 0.08 --record out")
        .ok();

    for outcome in results(&eval) {
        assert_eq!(outcome["reason"], "took the pot off too late");
        assert!((31.5..34.0).contains(&outcome["waited_s"].as_f64().unwrap()));
        lab.assert_replays(outcome);
    }
}

#[test]
fn instruction_sets_the_count_in_one_and_the_same_scene() {
    let lab = Lab::default();
    let ticks = ["twice", "3,times", "FOUR-times."].map(|words| {
        let eval = lab
            .tactus(&format!("eval --task count --instruction Scoop,{words}"))
            .ok();
        assert_eq!(eval["successes"], 1, "{words}");
        count(&results(&eval)[0]["ticks"])
    });
    assert!(ticks[0] + 30 < ticks[1] && ticks[1] + 30 < ticks[2]);

    lab.tactus("eval --task count --instruction scoop")
        .refused(&["--instruction", "2 to 4"]);
    lab.tactus("eval --task count --instruction ladle,twice")
        .refused(&["cannot spell"]);
}

#[test]
fn count_succeeds_in_real_time_and_replays() {
    let lab = Lab::default();
    let line = format!("demo --task count --record out --listen {}", Lab::ENDPOINT);
    let demo = lab.tactus(&line).ok();

    assert_eq!(text(&results(&demo)[0]["stage"]), "put_down");
    assert_eq!(demo["successes"], 1);
    lab.assert_replays(&results(&demo)[0]);
}

#[test]
fn task_with_no_built_in_policy_names_those_that_there_are() {
    (Lab::default().tactus("eval --task transfer")).refused(&["recat-transfer", "recat-timer"]);
}

#[test]
fn demo_bundles_together_are_under_15_mb() {
    let bundles = repository().join("models/demo").read_dir().unwrap();
    let files = bundles
        .flat_map(|entry| entry.unwrap().path().read_dir())
        .flatten();
    let bytes: u64 = files
        .map(|file| file.unwrap().metadata().unwrap().len())
        .sum();
    assert!((1..15_000_000).contains(&bytes), "{bytes}");
}
