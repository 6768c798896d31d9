//! One episode's logic: when to plan, when a chunk is adopted, and which actions a tick sends.

use serde::{Deserialize, Serialize};
use tactus_models::Timing;

use super::budget::{Cadence, Pacing};
use super::{Action, End, LOOKAHEAD, lookahead};

/// The result of a plan. On the beat, action `i` belongs to tick `tick + i`, whenever the chunk
/// arrives. If the arm waited for it, the actions count from the tick that adopts it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub episode: u64,
    pub tick: u32,
    pub actions: Vec<Action>,
}

/// What one tick does.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    /// The policy's own count of steps. It is the tick's, less the ticks that waited for a plan,
    /// which have none.
    pub number: Option<u32>,
    /// The actions of this tick and the next few. Empty while there is no chunk to follow.
    pub actions: Vec<Action>,
    /// Encode this tick's observation, and advance memory.
    pub observe: bool,
    /// The next plan is to be made from this tick, unless a later one says so before it starts.
    pub plan_from_here: bool,
    /// Start that plan.
    pub plan: bool,
    /// The arm holds its last action, for a plan that is in flight.
    pub holding: bool,
    /// By how many ticks the plan in flight has missed its adoption.
    pub plan_late_by: u32,
}

/// Ends an episode whose next step would be past `max_steps`. Memory has no room for more, and
/// dropping its oldest step could drop the very cue that the policy must recall.
pub fn check_length(steps: u32, max_steps: u32) -> Result<(), End> {
    if steps < max_steps {
        Ok(())
    } else {
        Err(End::Finished(format!("reached max_steps, {steps}")))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    id: u64,
    timing: Timing,
    pacing: Pacing,
    tick: u32,
    steps: u32,
    /// The chunk that the arm follows, dated so that its first action belongs to its `tick`.
    following: Option<Chunk>,
    /// The tick of the one plan in flight, and its chunk once that has arrived.
    in_flight: Option<(u32, Option<Chunk>)>,
    /// The step from which the next plan is due.
    next_plan: u32,
    /// The tick and step that a plan will be made from, once the one in flight is adopted.
    due: Option<(u32, u32)>,
}

impl Episode {
    pub fn new(id: u64, timing: Timing, pacing: Pacing) -> Self {
        Self {
            id,
            timing,
            pacing,
            tick: 0,
            steps: 0,
            following: None,
            in_flight: None,
            next_plan: 0,
            due: None,
        }
    }

    /// The tick that `step` will run.
    pub fn tick(&self) -> u32 {
        self.tick
    }

    /// Takes the chunk if it answers the plan in flight, and says whether it did.
    pub fn deliver(&mut self, chunk: &Chunk) -> bool {
        match &mut self.in_flight {
            Some((tick, slot @ None)) if chunk.episode == self.id && chunk.tick == *tick => {
                *slot = Some(chunk.clone());
                true
            }
            _ => false,
        }
    }

    pub fn step(&mut self) -> Result<Step, End> {
        // The tick that adopts a chunk still belongs to the step that asked for it.
        let waiting = self.holding();
        let number = (!waiting).then_some(self.steps);
        let plan_late_by = self.adopt(self.tick)?;

        let observe = number.is_some_and(|number| self.timing.looks_on(number, self.next_plan));
        let plan_from_here = observe && self.steps >= self.next_plan;
        if plan_from_here {
            self.due = Some((self.tick, self.steps));
        }
        let starting = self.due.take_if(|_| self.in_flight.is_none());
        if let Some((tick, step)) = starting {
            self.in_flight = Some((tick, None));
            self.next_plan = step + self.timing.execute;
        }

        let actions = self.actions(self.tick);
        self.tick += 1;
        self.steps += u32::from(!waiting);
        Ok(Step {
            number,
            actions,
            observe,
            plan_from_here,
            plan: starting.is_some(),
            holding: self.holding(),
            plan_late_by,
        })
    }

    /// With no delay: takes the chunk that the last `step` asked for, and gives that tick's actions.
    pub fn adopt_at_once(&mut self, chunk: &Chunk) -> Result<Vec<Action>, End> {
        self.deliver(chunk);
        self.adopt(chunk.tick)?;
        Ok(self.actions(chunk.tick))
    }

    fn holding(&self) -> bool {
        self.pacing.cadence == Cadence::Wait && self.in_flight.is_some()
    }

    fn actions(&self, tick: u32) -> Vec<Action> {
        let Some(chunk) = &self.following else {
            return Vec::new();
        };
        let first = (tick - chunk.tick) as usize;
        let rows = first..first + lookahead(self.timing.rate_hz);

        // An arm that waits holds the last executed action until it has the next chunk.
        let last = match self.pacing.cadence {
            Cadence::Beat => usize::MAX,
            Cadence::Wait => self.timing.execute as usize - 1,
        };
        (rows.filter_map(|row| chunk.actions.get(row.min(last)).cloned())).collect()
    }

    /// Adopts the chunk in flight if its time has come. Returns the ticks that it is overdue.
    fn adopt(&mut self, tick: u32) -> Result<u32, End> {
        let Some((planned, slot)) = &mut self.in_flight else {
            return Ok(0);
        };
        let (planned, age) = (*planned, tick - *planned);
        if age < self.pacing.delay_ticks {
            return Ok(0);
        }
        let Some(mut chunk) = slot.take() else {
            return self.overdue(planned, age);
        };

        if !chunk.actions.iter().flatten().all(|x| x.is_finite()) {
            return Err(End::Fault(format!(
                "the plan from tick {planned} holds an action that is not a finite number"
            )));
        }
        if self.pacing.cadence == Cadence::Wait {
            chunk.tick = tick;
        }
        self.following = Some(chunk);
        self.in_flight = None;
        Ok(0)
    }

    fn overdue(&self, planned: u32, age: u32) -> Result<u32, End> {
        let late_by = age + 1 - self.pacing.delay_ticks;
        let problem = match self.pacing.cadence {
            Cadence::Beat if age + LOOKAHEAD < self.timing.horizon => return Ok(late_by),
            Cadence::Wait if age < Cadence::Wait.longest_delay(&self.timing) => return Ok(0),
            Cadence::Beat => format!(
                "is {late_by} ticks late, so too little of its {} actions is left to use",
                self.timing.horizon
            ),
            Cadence::Wait => format!(
                "has not come in {:.0} s",
                f64::from(age) * self.timing.period()
            ),
        };
        Err(End::Fault(format!(
            "the plan from tick {planned} {problem}; free the CPU, or see `tactus bench`"
        )))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TIMING: Timing = Timing {
        rate_hz: 15.0,
        horizon: 16,
        execute: 4,
        max_steps: 60,
        stride: 1,
        looks: None,
        past: 0,
        measures_time: false,
    };

    fn beat(delay_ticks: u32) -> Pacing {
        let cadence = Cadence::Beat;
        Pacing {
            cadence,
            delay_ticks,
        }
    }

    const WAIT: Pacing = Pacing {
        cadence: Cadence::Wait,
        delay_ticks: 1,
    };

    /// Each action is the tick it belongs to and the tick it was planned at.
    fn chunk(episode: u64, tick: u32) -> Chunk {
        Chunk {
            episode,
            tick,
            actions: (tick..tick + 16)
                .map(|own| vec![own.into(), tick.into()])
                .collect(),
        }
    }

    fn run(delay: u32, takes: impl Fn(usize) -> u32) -> (Vec<Step>, End) {
        run_with(TIMING, beat(delay), takes)
    }

    /// Runs an episode whose nth plan arrives `takes(n)` ticks after it starts.
    fn run_with(timing: Timing, pacing: Pacing, takes: impl Fn(usize) -> u32) -> (Vec<Step>, End) {
        let mut episode = Episode::new(1, timing, pacing);
        let (mut steps, mut plans, mut pending) = (Vec::<Step>::new(), 0, None);
        let mut from = 0;
        loop {
            let tick = episode.tick();
            if let Some((_, planned)) = pending.take_if(|(arrives, _)| *arrives == tick) {
                assert!(episode.deliver(&chunk(1, planned)));
            }
            let done = steps.iter().filter(|step| !step.holding).count() as u32;
            match check_length(done, timing.max_steps).and_then(|()| episode.step()) {
                Err(end) => return (steps, end),
                Ok(step) => {
                    if step.plan_from_here {
                        from = tick;
                    }
                    if step.plan {
                        assert!(pending.is_none(), "two plans in flight");
                        pending = Some((tick + takes(plans), from));
                        plans += 1;
                    }
                    steps.push(step);
                }
            }
        }
    }

    #[test]
    fn chunk_is_adopted_after_the_delay_even_if_it_is_ready_sooner() {
        let (steps, _) = run(3, |_| 1);
        let planned_at: Vec<_> = steps
            .iter()
            .map(|s| s.actions.first().map(|a| a[1]))
            .collect();

        assert_eq!(planned_at[..3], [None; 3]);
        assert_eq!(planned_at[3..8], [0.0, 0.0, 0.0, 0.0, 4.0].map(Some));
        assert_eq!(steps, run(3, |plan| 1 + plan as u32 % 3).0);
    }

    #[test]
    fn planner_late_by_1_or_4_ticks_joins_later_and_says_so() {
        for late in [1, 4] {
            let (steps, end) = run(2, |_| 2 + late);

            assert_eq!(end, End::Finished("reached max_steps, 60".into()));
            assert_eq!(steps.len(), 60);
            assert_eq!(steps.iter().map(|step| step.plan_late_by).max(), Some(late));
            assert_eq!(
                steps[2 + late as usize].actions[0],
                [f64::from(2 + late), 0.0]
            );
        }
    }

    #[test]
    fn planner_late_by_20_ticks_is_a_fault_and_the_old_chunk_is_not_stretched() {
        let (steps, end) = run(2, |plan| if plan == 0 { 1 } else { 22 });

        assert!(matches!(&end, End::Fault(why) if why.contains("tick 4 is 12 ticks late")));
        assert_eq!(steps.len(), 17);
        assert_eq!(steps[15].actions, [[15.0, 0.0]]);
        assert!(steps[16].actions.is_empty());
    }

    #[test]
    fn chunk_of_another_episode_or_plan_is_not_taken() {
        let mut episode = Episode::new(2, TIMING, beat(1));
        episode.step().unwrap();

        assert!(!episode.deliver(&chunk(1, 0)));
        assert!(!episode.deliver(&chunk(2, 4)));
        assert!(episode.step().unwrap().actions.is_empty());
    }

    #[test]
    fn chunk_with_nan_is_a_fault_before_any_of_it_is_sent() {
        let mut episode = Episode::new(1, TIMING, beat(1));
        episode.step().unwrap();
        let mut bad = chunk(1, 0);
        bad.actions[15][0] = f64::NAN;
        episode.deliver(&bad);

        assert!(matches!(episode.step(), Err(End::Fault(why)) if why.contains("finite")));
    }

    #[test]
    fn late_plan_shifts_no_step_of_a_strided_memory_and_the_next_plan_follows_at_once() {
        let timing = Timing {
            stride: 4,
            ..TIMING
        };
        let (steps, _) = run_with(timing, beat(1), |plan| if plan == 1 { 5 } else { 1 });
        let ticks = |wanted: fn(&Step) -> bool| -> Vec<_> {
            (0..20).filter(|&tick| wanted(&steps[tick])).collect()
        };

        assert_eq!(ticks(|step| step.observe), [0, 4, 8, 12, 16]);
        assert_eq!(ticks(|step| step.plan), [0, 4, 9, 12, 16]);
        assert_eq!(steps[10].actions[0], [10.0, 8.0]);
        assert!(steps[1..].iter().all(|step| step.actions.len() == 3));
    }

    #[test]
    fn waiting_arm_runs_each_chunk_from_its_start_and_holds_its_last_executed_action() {
        let (steps, _) = run_with(TIMING, WAIT, |_| 2);
        let sent = |tick: usize| -> Vec<_> { steps[tick].actions.iter().map(|a| a[0]).collect() };

        assert!(sent(0).is_empty() && sent(1).is_empty());
        assert_eq!([sent(2), sent(4)], [[0.0, 1.0, 2.0], [2.0, 3.0, 3.0]]);
        assert_eq!([sent(6), sent(7)], [[3.0; 3]; 2]);
        assert_eq!(sent(8), [6.0, 7.0, 8.0]);

        let numbers: Vec<_> = steps[..8].iter().map(|step| step.number).collect();
        assert_eq!(
            numbers,
            [
                Some(0),
                None,
                None,
                Some(1),
                Some(2),
                Some(3),
                Some(4),
                None
            ]
        );
    }

    #[test]
    fn arm_does_not_wait_for_ever() {
        let (steps, end) = run_with(TIMING, WAIT, |_| 1000);

        assert!(matches!(&end, End::Fault(why) if why.contains("has not come in 30 s")));
        assert_eq!(steps.len(), 450);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_plan_follows_the_looks_that_it_needs_and_other_steps_are_spared(
            looks in 1..4_u32,
            stride in 1..3_u32,
            delays in prop::collection::vec(1..12_u32, 6),
        ) {
            let timing = Timing { horizon: 40, execute: 8, stride, looks: Some(looks), ..TIMING };
            let mut episode = Episode::new(1, timing, beat(1));
            let (mut observed, mut from, mut flying) = (Vec::new(), 0_u32, None);
            let mut waits = delays.iter().cycle();

            for tick in 0..100 {
                if let Some((tick, _)) = flying.take_if(|(_, due)| *due == tick) {
                    episode.deliver(&Chunk { episode: 1, tick, actions: vec![vec![0.0]; 40] });
                }
                let step = episode.step().unwrap();
                observed.extend(step.observe.then_some(tick));
                from = if step.plan_from_here { tick } else { from };
                if step.plan {
                    let needed = (0..looks).filter_map(|back| from.checked_sub(back * stride));
                    prop_assert!(needed.eq(observed.iter().rev().take(looks as usize).copied()));
                    flying = Some((from, tick + waits.next().unwrap()));
                }
            }
            if delays.iter().all(|delay| *delay < 8) {
                prop_assert!(observed.len() as u32 <= 14 * looks);
            }
        }

                #[test]
        fn policy_that_waits_takes_the_same_steps_however_long_its_plans_take(
            takes in prop::collection::vec(1..40_u32, 20),
        ) {
            let (steps, _) = run_with(TIMING, WAIT, |plan| takes[plan]);
            let taken = steps.iter().filter(|step| step.observe);
            let expected = (0..60).map(|number| (Some(number), number % 4 == 0));

            prop_assert!(taken.map(|step| (step.number, step.plan)).eq(expected));
            prop_assert!(steps.iter().all(|step| step.plan_late_by == 0));
        }

        #[test]
        fn no_action_is_ever_shifted_in_time(
            delay in 1..=4_u32,
            takes in prop::collection::vec(1..16_u32, 20),
        ) {
            let (steps, _) = run(delay, |plan| takes[plan]);
            for (tick, step) in steps.iter().enumerate() {
                for (ahead, action) in step.actions.iter().enumerate() {
                    prop_assert_eq!(action[0], (tick + ahead) as f64);
                    prop_assert!(action[1] + f64::from(delay) <= tick as f64);
                }
            }
        }
    }
}
