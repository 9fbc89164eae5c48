//! The real binary on the real kernel, with real librdkafka as its client.

#![allow(clippy::disallowed_methods, reason = "deadlines keep a broken test from hanging, and nothing is timed")]

mod clients;
mod node;
mod shell;

mod commands;
mod data_directory;
mod librdkafka;
mod local;
mod monitoring;
mod serve;
mod share;
mod streams;
