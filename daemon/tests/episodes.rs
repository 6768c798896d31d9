//! The demo policy's episodes on simulated time.

use std::sync::LazyLock;

use tactus::config::Config;
use tactus::control::budget::{Cadence, Pacing};
use tactus::control::episode::Chunk;
use tactus::recording::{Header, Response};
use tactus::rig::Rig;
use tactus::runners::lockstep::World;
use tactus::runners::stepper::{Stepper, policy_header};
use tactus_drivers::sim::{Model, Task};
use tactus_models::{Backend, Bundle, Extent, Policy, Runtime, Threads};

const PACING: Pacing = Pacing {
    cadence: Cadence::Beat,
    delay_ticks: 2,
};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| tactus::onnx_runtime::load(Backend::Cpu).unwrap());

struct Process {
    rig: Rig,
    bundle: Bundle,
    policy: Policy,
    header: Header,
    /// The planner's last result. It outlives its episode, as it does in a queue.
    planned: Option<Chunk>,
}

impl Process {
    fn new(name: &str) -> Self {
        let bundle = Bundle::built_in(name).unwrap();
        let rig =
            Rig::new(Config::simulator(Task::Recall, Model::Franka).with_bundle(&bundle)).unwrap();
        Self {
            policy: Policy::load(&RUNTIME, &bundle, Threads::default(), Extent::Whole).unwrap(),
            header: policy_header(&rig, &bundle, &RUNTIME, None, PACING, true).unwrap(),
            rig,
            bundle,
            planned: None,
        }
    }

    /// Runs an episode, and stops it after `ticks`.
    fn run(&mut self, episode: u64, seed: u64, ticks: u32) -> Vec<Response> {
        let header = self.header.for_episode(episode, seed);
        let mut world = World::new(&self.rig, &header).unwrap();
        let Policy {
            observer, planner, ..
        } = &mut self.policy;
        let mut stepper = Stepper::begin(observer, &self.bundle.manifest, &header).unwrap();

        // The stopped episode's chunk turns up just as this one's first plan is awaited.
        let mut stale = self.planned.take();
        let tick = |tick| {
            let observation = world.observe(tick).unwrap();
            let arrived = if tick == 1 {
                stale.take()
            } else {
                self.planned.take()
            };
            let send = |actions: &[_]| world.send(tick, actions).unwrap();
            let ticked = stepper.tick(observer, &observation, arrived, send);
            if let Some(job) = ticked.next.unwrap() {
                self.planned = Some(job.run(planner).unwrap());
            }
            ticked.response
        };
        (0..ticks).map(tick).collect()
    }
}

#[test]
fn episode_after_a_stop_at_any_offset_equals_a_fresh_processs_bit_for_bit() {
    for name in ["recat-recall", "memoact-recall"] {
        let fresh = Process::new(name).run(2, 7, 30);
        assert!(!fresh[29].sent.is_empty());

        // After 1, 5, 9 ... ticks a plan is in flight; after 3, 7, 11 ... one has just been adopted.
        let mut process = Process::new(name);
        for stop_after in (1..=20).chain([150]) {
            process.run(1, 100, stop_after);
            assert_eq!(
                process.run(2, 7, 30),
                fresh,
                "{name} stopped after {stop_after} ticks"
            );
            process.planned = None;
        }
    }
}
