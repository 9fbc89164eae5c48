//! Ends a full-screen command when `q` is typed.

use std::io::{self, Read};

use nix::sys::termios::{LocalFlags, SetArg, Termios, tcgetattr, tcsetattr};

use crate::runtime;

/// While it lives, keys are read as they are typed and are not echoed. Every way out restores the terminal.
pub struct QuitKey(Termios);

impl QuitKey {
    /// Call this before any other thread exists. Returns `None` if standard input is not a terminal.
    pub fn watch() -> Option<Self> {
        let saved = tcgetattr(io::stdin()).ok()?;
        let plain = nix::libc::termios::from(saved.clone());
        let quit = move || {
            drop(Self(plain.into()));
            std::process::exit(0)
        };
        runtime::on_stop_signal(quit);
        let mut unbuffered = saved.clone();
        unbuffered.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &unbuffered).ok()?;
        std::thread::spawn(move || {
            if io::stdin().lock().bytes().map_while(Result::ok).any(|key| key.eq_ignore_ascii_case(&b'q')) {
                quit();
            }
        });
        Some(Self(saved))
    }
}

impl Drop for QuitKey {
    fn drop(&mut self) {
        _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0);
    }
}
