//! The tasks' judges, and that the tasks really need memory.

use tactus_drivers::clock::Stamp;
use tactus_drivers::sim::{Body, Model, Scene, Task, View, render};

const OPEN: f64 = 0.08;
const CLOSED: f64 = 0.02;
const MODELS: [Model; 2] = [Model::Franka, Model::Rm65];

type Place = [f64; 2];

/// Puts a hand straight where it is told to be.
struct Puppet {
    scene: Scene,
    body: Body,
    arm: usize,
    now: Stamp,
}

impl Puppet {
    fn told(task: Task, model: Model, seed: u64, instruction: &str) -> Self {
        let body = Body::simulated(model);
        Self {
            scene: Scene::new(task, seed, instruction, &vec![body.clone(); task.arms()]),
            body,
            arm: 0,
            now: Stamp(0),
        }
    }

    fn new(task: Task, model: Model) -> Self {
        Self::told(task, model, 3, task.instruction(3))
    }

    /// A JSON pointer into the layout.
    fn place(&self, path: &str) -> Place {
        serde_json::from_value(self.scene.layout().pointer(path).unwrap().clone()).unwrap()
    }

    fn go(&mut self, [x, y]: Place, z: f64, width: f64) {
        self.now = self.now.plus(0.1);
        let joints = self.body.reach([x, y, z]).unwrap();
        self.scene.follow(self.arm, &joints, width);
        self.scene.judge(self.now);
    }

    fn pick(&mut self, from: Place) {
        self.go(from, 0.02, OPEN);
        self.go(from, 0.02, CLOSED);
    }

    fn dip(&mut self, over: Place) {
        for z in [0.11, 0.03, 0.11] {
            self.go(over, z, CLOSED);
        }
    }

    fn put(&mut self, to: Place) {
        for (z, width) in [(0.02, CLOSED), (0.02, OPEN), (0.15, OPEN)] {
            self.go(to, z, width);
        }
    }

    fn carry(&mut self, from: Place, to: Place) {
        self.pick(from);
        self.put(to);
    }

    fn wait(&mut self, seconds: f64, height: f64) {
        (0..(seconds * 10.0).round() as u32).for_each(|_| self.go([0.44, 0.0], height, OPEN));
    }

    fn result(&self) -> Option<Result<(), &'static str>> {
        self.scene.verdict().result
    }

    fn pictures(&self) -> [Vec<u8>; 2] {
        [View::Side, View::Wrist].map(|view| render(&self.scene, view, [128, 96]))
    }
}

#[test]
fn only_the_first_pad_is_a_success() {
    for (model, pad) in MODELS
        .into_iter()
        .flat_map(|m| [0, 1, 2, 3].map(|pad| (m, pad)))
    {
        let mut puppet = Puppet::new(Task::Recall, model);
        puppet.carry(puppet.place("/block"), puppet.place("/tray"));
        puppet.wait(3.0, 0.15);
        assert_eq!(puppet.scene.verdict().stage, "lamp_lit");

        puppet.carry(puppet.place("/tray"), puppet.place(&format!("/pads/{pad}")));
        let expected = match puppet.scene.layout()["first_pad"] == pad {
            true => Ok(()),
            false => Err("put the block on the wrong pad"),
        };
        assert_eq!(puppet.result(), Some(expected));
    }
}

#[test]
fn lamp_waits_for_the_arm_to_withdraw_and_an_early_pick_fails() {
    let mut puppet = Puppet::new(Task::Recall, Model::Franka);
    puppet.carry(puppet.place("/block"), puppet.place("/tray"));
    puppet.wait(3.0, 0.08);
    assert_eq!(puppet.scene.verdict().stage, "in_tray");

    puppet.pick(puppet.place("/tray"));
    assert_eq!(
        puppet.result(),
        Some(Err("took the block before the lamp lit"))
    );
}

#[test]
fn fingers_that_close_beside_the_block_or_before_it_grasp_nothing() {
    let mut puppet = Puppet::new(Task::Recall, Model::Franka);
    let [x, y] = puppet.place("/block");
    puppet.pick([x, y + 0.03]);
    puppet.go([x, y], 0.02, CLOSED);

    assert_eq!(puppet.scene.verdict().stage, "start");
}

#[test]
fn first_pad_is_even_and_the_layout_does_not_give_it_away() {
    let puppets: Vec<_> = (0..4000)
        .map(|seed| Puppet::told(Task::Recall, Model::Franka, seed, ""))
        .collect();
    let mean_places = |first_pad: u32| {
        let some: Vec<_> = (puppets.iter())
            .filter(|puppet| puppet.scene.layout()["first_pad"] == first_pad)
            .collect();
        assert!((900..1100).contains(&some.len()));

        let mean = |path, axis: usize| {
            some.iter().map(|each| each.place(path)[axis]).sum::<f64>() / some.len() as f64
        };
        ["/pads/0", "/pads/1", "/pads/2", "/pads/3", "/tray"].map(|p| [mean(p, 0), mean(p, 1)])
    };

    let first = mean_places(0);
    for pad in 1..4 {
        let places = mean_places(pad);
        let mut pairs = first.as_flattened().iter().zip(places.as_flattened());
        assert!(pairs.all(|(a, b)| (a - b).abs() < 0.0015));
    }
}

#[test]
fn transfer_waits_for_both_arms_and_judges_each_by_its_own_pad() {
    for wrong_by in [0, 1] {
        let mut puppet = Puppet::new(Task::Transfer, Model::Franka);
        for (arm, of, stage) in [(0, "", "start"), (1, "second_", "lamp_lit")] {
            puppet.arm = arm;
            puppet.carry(
                puppet.place(&format!("/{of}block")),
                puppet.place(&format!("/{of}tray")),
            );
            puppet.wait(3.0, 0.15);
            assert_eq!(puppet.scene.verdict().stage, stage);
        }

        for (arm, of) in [(0, ""), (1, "second_")] {
            assert_eq!(puppet.result(), None);
            let first = puppet.scene.layout()[format!("{of}first_pad")]
                .as_u64()
                .unwrap();
            let pad = format!("/{of}pads/{}", (first + wrong_by * arm as u64) % 4);
            puppet.arm = arm;
            puppet.carry(puppet.place(&format!("/{of}tray")), puppet.place(&pad));
        }
        assert_eq!(puppet.result().unwrap().is_ok(), wrong_by == 0);
    }
}

#[test]
fn only_the_instructed_count_succeeds_and_all_rounds_look_alike() {
    for (model, rounds, result) in [
        (Model::Franka, 2, Err("put the scoop down too soon")),
        (Model::Franka, 3, Ok(())),
        (Model::Rm65, 3, Ok(())),
        (Model::Rm65, 4, Err("scooped too often")),
    ] {
        let mut puppet = Puppet::told(Task::Count, model, 3, "Please scoop THREE times.");
        puppet.pick(puppet.place("/mat"));
        puppet.dip(puppet.place("/jar"));
        let before = puppet.pictures();
        for _ in 0..rounds {
            puppet.dip(puppet.place("/bin"));
            puppet.dip(puppet.place("/jar"));
            assert!(puppet.result().is_some() || puppet.pictures() == before);
        }
        puppet.put(puppet.place("/mat"));
        assert_eq!(puppet.result(), Some(result));
    }
}

#[test]
fn count_is_in_the_instruction_and_nowhere_in_view() {
    for text in [
        "scoop",
        "scoop five times",
        "scoop 2 or 3 times",
        "scoop 23 times",
    ] {
        assert!(Task::Count.check_instruction(text).is_err());
    }
    let told = |text| Puppet::told(Task::Count, Model::Franka, 3, text).pictures();
    assert!(told("scoop twice") == told("scoop 4 times"));

    let mut seen = [0; 5];
    for seed in 0..300 {
        let puppet = Puppet::told(
            Task::Count,
            Model::Franka,
            seed,
            Task::Count.instruction(seed),
        );
        seen[puppet.scene.layout()["count"].as_u64().unwrap() as usize] += 1;
    }
    assert!(seen[2..].iter().all(|times| (80..120).contains(times)));
}

#[test]
fn only_the_whole_order_and_then_a_stop_succeeds_and_taps_leave_no_mark() {
    for (order, result) in [
        (&[0, 1, 0, 2][..], Ok(())),
        (&[0, 1, 2], Err("tapped the wrong target")),
        (&[0, 0], Err("tapped the wrong target")),
        (&[0, 1, 0], Err("put the hammer down too soon")),
        (&[0, 1, 0, 2, 0], Err("tapped again after the last target")),
    ] {
        let mut puppet = Puppet::new(Task::Sequence, Model::Rm65);
        puppet.pick(puppet.place("/mat"));
        let mut views = Vec::new();
        for target in order {
            puppet.dip(puppet.place(&format!("/targets/{target}")));
            puppet.go([0.44, 0.0], 0.11, CLOSED);
            views.push(puppet.pictures());
        }
        puppet.put(puppet.place("/mat"));

        assert_eq!(puppet.result(), Some(result));
        assert!(views.iter().all(|view| *view == views[0]));
    }
}

#[test]
fn timer_passes_from_29_to_31_seconds_in_a_still_scene() {
    for (seconds, result) in [
        (28.9, Err("took the pot off too soon")),
        (29.1, Ok(())),
        (30.9, Ok(())),
        (31.1, Err("took the pot off too late")),
    ] {
        let mut puppet = Puppet::new(Task::Timer, Model::Franka);
        puppet.wait(20.0, 0.15);
        puppet.carry(puppet.place("/mat"), puppet.place("/stove"));
        puppet.wait(0.1, 0.15);
        let first = puppet.pictures();
        puppet.wait(seconds - 0.4, 0.15);
        assert!(puppet.pictures() == first);

        puppet.carry(puppet.place("/stove"), puppet.place("/mat"));
        assert_eq!(puppet.result(), Some(result));
        assert!((puppet.scene.verdict().waited_s.unwrap() - seconds).abs() < 1e-6);
    }
}

#[test]
fn timers_lamp_lights_at_any_time_and_the_pot_must_wait_for_it() {
    let mut seen = [0; 4];
    for seed in 0..80 {
        let mut puppet = Puppet::told(Task::Timer, Model::Franka, seed, "");
        while puppet.scene.verdict().stage == "start" {
            puppet.wait(0.1, 0.15);
        }
        seen[(puppet.now.since(Stamp(0)) / 5.01) as usize] += 1;
    }
    assert!(seen.iter().all(|times| *times > 10));

    let mut puppet = Puppet::new(Task::Timer, Model::Franka);
    puppet.pick(puppet.place("/mat"));
    assert_eq!(
        puppet.result(),
        Some(Err("took the pot before the lamp lit"))
    );
}
