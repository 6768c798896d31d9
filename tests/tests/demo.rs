//! The trained policy: it solves `recall` with memory, fails without, and its episodes replay.

use tactus_tests::{Lab, count, repository};

#[test]
fn demo_succeeds_in_real_time_and_replays_exactly() {
    let lab = Lab::default();
    let run = lab.tactus(&format!(
        "demo --episodes 2 --record out --listen {}",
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

#[test]
fn policy_recalls_on_unseen_seeds() {
    let eval = Lab::default()
        .tactus("eval --task recall --episodes 50 --seed 0")
        .ok();
    assert!(count(&eval["successes"]) >= 45, "{eval}");
}

#[test]
fn policy_fails_without_memory() {
    let eval = Lab::default()
        .tactus("eval --task recall --episodes 50 --seed 0 --memory off")
        .ok();
    assert_eq!(eval["episodes"], 50);
    assert!(count(&eval["successes"]) <= 20, "{eval}");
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
fn demo_bundle_is_at_most_3_mb() {
    let files = repository()
        .join("models/demo/recat-recall")
        .read_dir()
        .unwrap();
    let bytes: u64 = files
        .map(|file| file.unwrap().metadata().unwrap().len())
        .sum();
    assert!(bytes <= 3_000_000, "{bytes}");
}
