//! The trained policy: it solves `recall` with memory, fails without, and its episodes replay.

use tactus_tests::{Lab, count, repository};

const POLICIES: [&str; 2] = ["recat", "memoact"];

#[test]
fn recat_demo_succeeds_in_real_time_and_replays_exactly() {
    demo_succeeds_and_replays("");
}

#[test]
fn memoact_demo_succeeds_in_real_time_and_replays_exactly() {
    demo_succeeds_and_replays("--policy memoact");
}

fn demo_succeeds_and_replays(options: &str) {
    let lab = Lab::default();
    let run = lab.tactus(&format!(
        "demo --episodes 2 --record out --listen {} {options}",
        Lab::ENDPOINT
    ));
    assert!(
        run.stderr.contains("running  episode 2  tick"),
        "{}",
        run.stderr
    );

    let demo = run.ok();
    assert_eq!(
        (count(&demo["episodes"]), count(&demo["successes"])),
        (2, 2)
    );
    for outcome in demo["results"].as_array().unwrap() {
        assert_eq!(outcome["lost_ticks"], 0);
        lab.assert_replays(outcome);
    }
}

fn successes_in_50(options: &str) -> u64 {
    let line = format!("eval --task recall --episodes 50 --seed 0 {options}");
    let eval = Lab::default().tactus(&line).ok();
    assert_eq!(eval["episodes"], 50);
    count(&eval["successes"])
}

#[test]
fn policies_recall_on_unseen_seeds() {
    for policy in POLICIES {
        let successes = successes_in_50(&format!("--policy {policy}"));
        assert!(successes >= 45, "{policy}: {successes}");
    }
}

#[test]
fn policies_fail_without_memory() {
    for policy in POLICIES {
        let successes = successes_in_50(&format!("--policy {policy} --memory off"));
        assert!(successes <= 20, "{policy}: {successes}");
    }
}

#[test]
fn lock_step_episodes_replay_and_never_overwrite_each_other() {
    let lab = Lab::default();
    let outcomes = ["--delay 3", "--memory off --max-steps 160"].map(|options| {
        lab.tactus(&format!("eval --record out {options}")).ok()["results"][0].clone()
    });

    assert_ne!(outcomes[0]["recording"], outcomes[1]["recording"]);
    outcomes
        .iter()
        .for_each(|outcome| lab.assert_replays(outcome));
}

#[test]
fn expert_succeeds_through_the_servo() {
    let lab = Lab::default();
    let expert = lab
        .tactus("demonstrate --episodes 12 --seed 77 --record out")
        .ok();

    assert_eq!(expert["successes"], 12);
    lab.tactus("replay out/episode-000001.mcap")
        .refused(&["demonstration"]);
}

#[test]
fn each_demo_bundle_is_at_most_3_mb() {
    for policy in POLICIES {
        let folder = repository().join(format!("models/demo/{policy}-recall"));
        let bytes: u64 = (folder.read_dir().unwrap())
            .map(|file| file.unwrap().metadata().unwrap().len())
            .sum();
        assert!(bytes <= 3_000_000, "{policy}: {bytes}");
    }
}
