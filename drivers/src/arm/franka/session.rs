//! One connection to the robot, and the motion that runs on it.

use std::sync::Arc;
use std::time::Duration;

use franka::robot::{RobotOptions, VersionPolicy};
use franka::{
    ActiveMotionGenerator, ActiveTorqueControl, FrankaResult, JointPositions, MoveControllerMode,
    RealtimeConfig, Robot, RobotMode, RobotState, Torques, motion_finished,
};

use super::impedance::Impedance;
use super::position::Follower;
use super::{Control, Motion, Settings, Vector, connect};

/// How long the robot may take to clear a reflex.
const RECOVERY: Duration = Duration::from_secs(10);

/// Dropping a running motion asks the robot to stop.
enum Running<'a> {
    Nothing,
    Torques(ActiveTorqueControl<'a>, Impedance),
    Positions(ActiveMotionGenerator<'a, JointPositions>, Follower),
}

self_cell::self_cell!(
    struct Link {
        owner: Arc<Robot>,
        #[covariant]
        dependent: Running,
    }
);

pub struct Session {
    link: Link,
    dynamics: franka::Model,
    /// The newest state.
    pub state: RobotState,
    setpoint: Motion,
    /// The servo has let go, and the motion is being brought to its end.
    releasing: bool,
}

impl Session {
    pub fn connect(settings: &Settings) -> FrankaResult<Self> {
        let address = settings.address.clone();
        // The daemon decides whether it may run without real-time scheduling.
        let options = RobotOptions::new(RealtimeConfig::Ignore)
            .with_version(VersionPolicy::Exact(settings.model.protocol()))
            .with_log_size(0);

        let (robot, dynamics) = connect::within(connect::HANDSHAKE, move || {
            let robot = Robot::with_options(&address, options)?;
            connect::leave_real_time();
            let dynamics = robot.load_model()?;
            Ok((robot, dynamics))
        })?;

        let mut session = Self {
            link: Link::new(Arc::new(robot), |_| Running::Nothing),
            dynamics,
            state: RobotState::default(),
            setpoint: Motion::default(),
            releasing: false,
        };
        session.refresh()?;
        Ok(session)
    }

    pub fn moving(&self) -> bool {
        !matches!(self.link.borrow_dependent(), Running::Nothing)
    }

    /// Waits for the next state.
    pub fn read(&mut self) -> FrankaResult<()> {
        self.state = self
            .link
            .with_dependent_mut(|robot, running| match running {
                Running::Nothing => robot.read_once(),
                Running::Torques(control, _) => control.read_once().map(|(state, _)| state),
                Running::Positions(control, _) => control.read_once().map(|(state, _)| state),
            })?;

        if self.releasing {
            self.write(self.setpoint.position)?;
        }
        Ok(())
    }

    /// Gets a present state after a pause: a socket that is full keeps only its oldest packets.
    fn refresh(&mut self) -> FrankaResult<()> {
        self.read()?;
        self.read()
    }

    /// Starts a motion, or takes up the one that was ending. Returns its setpoint.
    pub fn engage(&mut self, settings: &Settings) -> FrankaResult<Vector> {
        self.releasing = false;
        if self.moving() {
            return Ok(self.setpoint.position);
        }

        // The robot takes these only while it is idle, which it need not be when we connect.
        let torque = settings.collision_torque_nm;
        let ([x, y, z], [a, b, c]) = (settings.collision_force_n, settings.collision_moment_nm);
        let wrench = [x, y, z, a, b, c];
        self.link.with_dependent_mut(|robot, running| {
            robot.set_collision_behavior_simple(torque, torque, wrench, wrench)?;
            *running = match settings.control {
                Control::Impedance => {
                    Running::Torques(robot.start_torque_control()?, Impedance::new(settings))
                }
                Control::Position => {
                    robot.set_joint_impedance(settings.position_stiffness_nm_rad)?;
                    Running::Positions(
                        robot.start_joint_position_control(MoveControllerMode::JointImpedance)?,
                        Follower::new(settings.model.specified().limits),
                    )
                }
            };
            FrankaResult::Ok(())
        })?;

        // The spring starts slack, and positions start where the robot's controller holds.
        self.read()?;
        self.setpoint = Motion::at_rest(match settings.control {
            Control::Impedance => self.state.q,
            Control::Position => self.state.q_d,
        });
        self.write(self.setpoint.position)?;
        Ok(self.setpoint.position)
    }

    /// Answers the newest state.
    pub fn write(&mut self, position: Vector) -> FrankaResult<()> {
        let before = self.setpoint;
        self.setpoint = before.then(position);
        let (state, setpoint, releasing) = (&self.state, &self.setpoint, self.releasing);

        let finished = self
            .link
            .with_dependent_mut(|robot, running| match running {
                Running::Nothing => Ok(false),
                Running::Torques(control, law) => {
                    let done = releasing && law.done(state);
                    let torques = law.command(state, &self.dynamics, setpoint, releasing);
                    let command = last_if(done, Torques::new(torques));
                    control.write_once(&command).map(|()| done)
                }
                Running::Positions(control, law) => {
                    let done = releasing && law.done(state, setpoint);
                    let positions = law.command(state, robot, &before, setpoint);
                    let command = last_if(done, JointPositions::new(positions));
                    control.write_once(&command, None).map(|()| done)
                }
            })?;

        if finished {
            self.abandon();
            // The state in hand still shows our motion, which would bar the next one.
            self.read()?;
        }
        Ok(())
    }

    /// Holds the setpoint. The following reads end the motion, once the arm has settled.
    pub fn release(&mut self) -> FrankaResult<()> {
        self.releasing = true;
        self.write(self.setpoint.position)
    }

    /// Leaves the arm to the robot at once.
    pub fn abandon(&mut self) {
        self.releasing = false;
        (self.link).with_dependent_mut(|_, running| *running = Running::Nothing);
    }

    pub fn clear_reflex(&mut self) -> FrankaResult<()> {
        self.refresh()?;
        if self.state.robot_mode == RobotMode::Reflex {
            let robot = self.link.borrow_owner().clone();
            connect::within(RECOVERY, move || robot.automatic_error_recovery())?;
            self.refresh()?;
        }
        Ok(())
    }
}

fn last_if<T: franka::Finishable>(last: bool, command: T) -> T {
    if last {
        motion_finished(command)
    } else {
        command
    }
}
