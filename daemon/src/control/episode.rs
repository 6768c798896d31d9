//! One episode's logic: when to plan, when a chunk is adopted, and which actions a tick sends.

use tactus_models::Timing;

use super::{Action, End, LOOKAHEAD, lookahead};

/// The result of a plan. Action `i` belongs to tick `tick + i`, whenever the chunk arrives.
#[derive(Clone, Debug, PartialEq)]
pub struct Chunk {
    pub episode: u64,
    pub tick: u32,
    pub actions: Vec<Action>,
}

/// What one tick does, besides advancing memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    /// The actions of this tick and the next few. Empty while there is no chunk to follow.
    pub actions: Vec<Action>,
    /// Start a plan from this tick's features.
    pub plan: bool,
    /// By how many ticks the plan in flight has missed its adoption.
    pub plan_late_by: u32,
}

/// Ends an episode whose next tick would be past `max_steps`. Memory has no room for more, and
/// dropping its oldest step could drop the very cue that the policy must recall.
pub fn check_length(tick: u32, max_steps: u32) -> Result<(), End> {
    if tick < max_steps {
        Ok(())
    } else {
        Err(End::Finished(format!("reached max_steps, {tick}")))
    }
}

pub struct Episode {
    id: u64,
    timing: Timing,
    delay: u32,
    tick: u32,
    following: Option<Chunk>,
    /// The tick of the one plan in flight, and its chunk once that has arrived.
    in_flight: Option<(u32, Option<Chunk>)>,
    next_plan: u32,
}

impl Episode {
    pub fn new(id: u64, timing: Timing, delay: u32) -> Self {
        Self {
            id,
            timing,
            delay,
            tick: 0,
            following: None,
            in_flight: None,
            next_plan: 0,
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
        let tick = self.tick;

        let plan_late_by = self.adopt()?;
        let plan = self.in_flight.is_none() && tick >= self.next_plan;
        if plan {
            self.in_flight = Some((tick, None));
            self.next_plan = tick + self.timing.execute;
        }

        let actions = self.following.iter().flat_map(|chunk| {
            let past = (tick - chunk.tick) as usize;
            chunk
                .actions
                .iter()
                .skip(past)
                .take(lookahead(self.timing.rate_hz))
        });
        let actions = actions.cloned().collect();

        self.tick += 1;
        Ok(Step {
            actions,
            plan,
            plan_late_by,
        })
    }

    /// Adopts the chunk in flight if its time has come. Returns the ticks that it is overdue.
    fn adopt(&mut self) -> Result<u32, End> {
        let Some((planned, slot)) = &mut self.in_flight else {
            return Ok(0);
        };
        let age = self.tick - *planned;
        if age < self.delay {
            return Ok(0);
        }

        let Some(chunk) = slot.take() else {
            let late_by = age + 1 - self.delay;
            if age + LOOKAHEAD < self.timing.horizon {
                return Ok(late_by);
            }
            return Err(End::Fault(format!(
                "the plan from tick {planned} is {late_by} ticks late, so too little of its {} \
                 actions is left to use; free the CPU, or see `tactus bench`",
                self.timing.horizon
            )));
        };

        if !chunk.actions.iter().flatten().all(|x| x.is_finite()) {
            return Err(End::Fault(format!(
                "the plan from tick {planned} holds an action that is not a finite number"
            )));
        }
        self.following = Some(chunk);
        self.in_flight = None;
        Ok(0)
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

    /// Runs an episode whose nth plan arrives `takes(n)` ticks after it starts.
    fn run(delay: u32, takes: impl Fn(usize) -> u32) -> (Vec<Step>, End) {
        let mut episode = Episode::new(1, TIMING, delay);
        let (mut steps, mut plans, mut pending) = (Vec::new(), 0, None);
        loop {
            let tick = episode.tick();
            if let Some((_, planned)) = pending.take_if(|(arrives, _)| *arrives == tick) {
                assert!(episode.deliver(&chunk(1, planned)));
            }
            match check_length(tick, TIMING.max_steps).and_then(|()| episode.step()) {
                Err(end) => return (steps, end),
                Ok(step) => {
                    if step.plan {
                        assert!(pending.is_none(), "two plans in flight");
                        pending = Some((tick + takes(plans), tick));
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
        let mut episode = Episode::new(2, TIMING, 1);
        episode.step().unwrap();

        assert!(!episode.deliver(&chunk(1, 0)));
        assert!(!episode.deliver(&chunk(2, 4)));
        assert!(episode.step().unwrap().actions.is_empty());
    }

    #[test]
    fn chunk_with_nan_is_a_fault_before_any_of_it_is_sent() {
        let mut episode = Episode::new(1, TIMING, 1);
        episode.step().unwrap();
        let mut bad = chunk(1, 0);
        bad.actions[15][0] = f64::NAN;
        episode.deliver(&bad);

        assert!(matches!(episode.step(), Err(End::Fault(why)) if why.contains("finite")));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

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
