//! Single keys from the terminal. One that is pressed before its prompt never counts.

use std::io::{IsTerminal, Read, stdin};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::termios::{
    self, LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, Termios,
};
use tokio::sync::mpsc;

/// Stands for a key that sends several bytes, and for pasted text.
const OTHER: char = '\0';

pub struct Keyboard {
    usual: Termios,
    by_key: Termios,
    /// What each read gave, and when.
    typed: mpsc::Receiver<(Vec<u8>, Instant)>,
    /// Of the last key that was taken.
    pub pressed_at: Instant,
}

fn set(mode: &Termios) -> Result<()> {
    Ok(termios::tcsetattr(stdin(), OptionalActions::Now, mode)?)
}

impl Keyboard {
    pub fn open() -> Result<Self> {
        ensure!(
            stdin().is_terminal(),
            "keys move the arm here, so this needs a terminal; over SSH, use `ssh -t`"
        );
        let usual = termios::tcgetattr(stdin())?;
        let mut by_key = usual.clone();
        by_key
            .local_modes
            .remove(LocalModes::ICANON | LocalModes::ECHO);
        by_key.special_codes[SpecialCodeIndex::VMIN] = 1;
        by_key.special_codes[SpecialCodeIndex::VTIME] = 0;
        // Ctrl-S would hold up the live line, and with it the key that stops.
        by_key.input_modes.remove(termios::InputModes::IXON);
        set(&by_key)?;

        let (read, typed) = mpsc::channel(256);
        std::thread::spawn(move || {
            let mut bytes = [0; 8192];
            while let Ok(length @ 1..) = stdin().read(&mut bytes) {
                read.try_send((bytes[..length].into(), Instant::now())).ok();
            }
        });
        Ok(Self {
            usual,
            by_key,
            typed,
            pressed_at: Instant::now(),
        })
    }

    /// Call it before a prompt is shown.
    pub fn forget(&mut self) {
        termios::tcflush(stdin(), QueueSelector::IFlush).ok();
        while self.typed.try_recv().is_ok() {}
    }

    async fn read(&mut self) -> Result<Vec<u8>> {
        let (bytes, at) = self.typed.recv().await.context("the terminal has closed")?;
        self.pressed_at = at;
        Ok(bytes)
    }

    pub async fn key(&mut self) -> Result<char> {
        Ok(match self.read().await?[..] {
            [key] => key.into(),
            _ => OTHER,
        })
    }

    /// A line that the terminal lets the user edit.
    pub async fn line(&mut self, show_prompt: impl FnOnce()) -> Result<String> {
        set(&self.usual)?;
        show_prompt();
        let line = self.read().await?;
        set(&self.by_key)?;
        Ok(String::from_utf8_lossy(&line).trim().into())
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        set(&self.usual).ok();
    }
}
