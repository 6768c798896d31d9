//! The Franka Hand's connection. Commands are sent and their replies polled, so no call waits for
//! the fingers. franka-rs's `Gripper` would block in each, holding the lock that a stop needs.

use franka::network::{Network, connect_gripper};
use franka::wire::gripper::{GripperCommand, GripperCommandResponse, GripperState, GripperStatus};
use franka::wire::{HeaderLayout, parse_response};
use franka::{FrankaError, FrankaResult};

use super::grip::{Action, Grip};
use super::{Settings, connect, faults};
use crate::arm::{DeviceError, Gripper};
use crate::clock::{self, Stamp};

const SILENCE_S: f64 = 1.0;
const RETRY_S: f64 = 0.5;

/// How much longer than its travel a command may take.
const OVERDUE_S: f64 = 2.0;

/// A tolerance that any width meets, in metres. The Hand keeps its force only after a grasp that
/// it counts as a success.
const ANY_WIDTH_M: f64 = 0.1;

/// The one command that the Hand is working on.
struct Pending {
    action: Action,
    id: u32,
    status: Option<GripperStatus>,
    due: Stamp,
    /// The id of the stop that was sent after it.
    stop: Option<u32>,
    /// The fingers are already on the object.
    regrip: bool,
}

struct Link {
    network: Network,
    state: franka::GripperState,
    heard_at: Stamp,
    grip: Grip,
    pending: Option<Pending>,
}

pub struct Hand {
    settings: Settings,
    /// The link, or why there is none and when to try again. A new link has no target.
    link: Result<Link, (DeviceError, Stamp)>,
}

fn explain(error: &FrankaError, settings: &Settings) -> DeviceError {
    let address = &settings.address;
    DeviceError::new(match error {
        FrankaError::Command(text) => format!("the Hand at {address} {text}"),
        _ => format!(
            "no connection to the Hand at {address} ({}); check that it is mounted, that it is \
             the end effector in Desk, and that it has no other client",
            faults::plain(error)
        ),
    })
}

impl Link {
    fn connect(settings: &Settings) -> FrankaResult<Self> {
        let address = settings.address.clone();
        let (network, state) = connect::within(connect::HANDSHAKE, move || {
            let (network, _) = connect_gripper(&address)?;
            let state: GripperState = network.blocking_receive_struct()?;
            Ok((network, franka::GripperState::from(&state)))
        })?;

        Ok(Self {
            network,
            state,
            heard_at: clock::now(),
            grip: Grip::new(settings.hand_grasp_below_m, state.is_grasped),
            pending: None,
        })
    }

    /// Takes in what the Hand has sent, and starts the next command if it is free.
    fn advance(&mut self, settings: &Settings) -> FrankaResult<()> {
        let now = clock::now();
        self.network.tcp.throw_if_connection_closed()?;
        while let Some(state) = self.network.try_receive_struct::<GripperState>()? {
            (self.state, self.heard_at) = ((&state).into(), now);
        }
        if now.since(self.heard_at) > SILENCE_S {
            let silence = format!("no state for {SILENCE_S} s");
            return Err(FrankaError::Network(silence));
        }

        self.collect(settings, now)?;
        if let (None, Some(action)) = (&self.pending, self.grip.next(self.state.width, now)) {
            self.pending = Some(self.start(action, settings)?);
        }
        Ok(())
    }

    fn start(&mut self, action: Action, settings: &Settings) -> FrankaResult<Pending> {
        let (speed, widest) = (settings.hand_speed_m_s, self.state.max_width);
        if widest < settings.hand_grasp_below_m {
            return Err(FrankaError::Command(format!(
                "opens to only {widest:.3} m; home it in Desk, or lower hand_grasp_below_m"
            )));
        }

        let (id, goal) = match action {
            Action::Move(width) => {
                let width = width.min(widest);
                (self.send(GripperCommand::Move, &[width, speed])?, width)
            }
            Action::Grasp => {
                let request = [0.0, ANY_WIDTH_M, ANY_WIDTH_M, speed, settings.hand_force_n];
                (self.send(GripperCommand::Grasp, &request)?, 0.0)
            }
        };
        self.grip.done = None;
        Ok(Pending {
            action,
            id,
            status: None,
            due: clock::now().plus((goal - self.state.width).abs() / speed + OVERDUE_S),
            stop: None,
            regrip: false,
        })
    }

    /// Ends the pending command once it has been answered, and its stop too.
    fn collect(&mut self, settings: &Settings, now: Stamp) -> FrankaResult<()> {
        let Some(mut pending) = self.pending.take() else {
            return Ok(());
        };
        if pending.status.is_none() {
            pending.status = self.reply(pending.id)?;
        }

        let stopped = match (pending.status, pending.stop) {
            (Some(GripperStatus::Fail), None) => {
                let problem = "failed to move; home it in Desk";
                return Err(FrankaError::Command(problem.into()));
            }
            (Some(_), None) => false,
            (Some(_), Some(stop)) if self.reply(stop)?.is_some() => true,
            _ if now > pending.due => return Err(self.give_up(pending.action)),
            _ => {
                self.pending = Some(pending);
                return Ok(());
            }
        };

        let gripped =
            pending.action == Action::Grasp && pending.status == Some(GripperStatus::Success);
        if !stopped {
            self.grip.done = Some(pending.action);
        } else if gripped {
            // The stop came just too late, and has taken the force off the object.
            let regrip = self.start(Action::Grasp, settings)?;
            self.pending = Some(Pending {
                regrip: true,
                ..regrip
            });
        }
        Ok(())
    }

    fn give_up(&self, action: Action) -> FrankaError {
        FrankaError::Command(match action {
            Action::Grasp => "did not finish a grasp; reinitialise it in Desk".into(),
            Action::Move(width) => {
                self.send(GripperCommand::Stop, &[]).ok();
                format!(
                    "is stuck at {:.3} m on its way to {width:.3}; free its fingers, or raise \
                     hand_grasp_below_m to grip an object that wide",
                    self.state.width
                )
            }
        })
    }

    /// A stop also ends a grip, so it is sent only to fingers that are on their way.
    fn hold(&mut self, settings: &Settings) -> FrankaResult<()> {
        self.grip.aim(None, clock::now());
        self.advance(settings)?;

        let on_the_way = |pending: &mut Pending| {
            let gripping = pending.action == Action::Grasp && self.state.is_grasped;
            pending.stop.is_none() && !pending.regrip && !gripping
        };
        if let Some(mut pending) = self.pending.take_if(on_the_way) {
            pending.stop = Some(self.send(GripperCommand::Stop, &[])?);
            self.pending = Some(pending);
        }
        Ok(())
    }

    fn send(&self, command: GripperCommand, fields: &[f64]) -> FrankaResult<u32> {
        let payload: Vec<u8> = fields
            .iter()
            .flat_map(|field| field.to_le_bytes())
            .collect();
        (self.network.tcp).send_request(command.to_u16().into(), &payload)
    }

    fn reply(&self, id: u32) -> FrankaResult<Option<GripperStatus>> {
        // One call reads a header and the next its body, and another reply may be ahead of ours.
        for _ in 0..4 {
            if let Some(message) = self.network.tcp.try_receive_response(id)? {
                let reply: GripperCommandResponse =
                    parse_response(HeaderLayout::Gripper, &message)?;
                let status = GripperStatus::from_u16(reply.status.get());
                return Ok(status.or(Some(GripperStatus::Fail)));
            }
        }
        Ok(None)
    }
}

impl Hand {
    pub fn open(settings: &Settings) -> Result<Self, DeviceError> {
        let link = Link::connect(settings).map_err(|error| explain(&error, settings))?;
        Ok(Self {
            settings: settings.clone(),
            link: Ok(link),
        })
    }

    /// Makes a call on the link, connecting first if need be. Any failure ends the link.
    fn attempt<T>(
        &mut self,
        call: impl FnOnce(&mut Link, &Settings) -> FrankaResult<T>,
    ) -> Result<T, DeviceError> {
        let settings = &self.settings;
        let failure = |error| (explain(&error, settings), clock::now().plus(RETRY_S));

        if (self.link.as_ref()).is_err_and(|(_, retry_at)| clock::now() >= *retry_at) {
            self.link = Link::connect(settings).map_err(failure);
        }
        let link = self.link.as_mut().map_err(|(error, _)| error.clone())?;

        call(link, settings).map_err(|error| {
            let (error, retry_at) = failure(error);
            self.link = Err((error.clone(), retry_at));
            error
        })
    }
}

impl Gripper for Hand {
    fn width(&mut self, _: Stamp) -> Result<f64, DeviceError> {
        self.attempt(|link, settings| link.advance(settings).map(|()| link.state.width))
    }

    fn move_to(&mut self, width: f64) -> Result<(), DeviceError> {
        self.attempt(|link, settings| {
            link.grip.aim(Some(width), clock::now());
            link.advance(settings)
        })
    }

    fn hold(&mut self) -> Result<(), DeviceError> {
        self.attempt(Link::hold)
    }

    fn stopping(&self) -> bool {
        let pending = self
            .link
            .as_ref()
            .ok()
            .and_then(|link| link.pending.as_ref());
        pending.is_some_and(|pending| pending.stop.is_some())
    }
}
