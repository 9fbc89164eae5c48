//! Limits what the denials of one connection cost the shard and the audit, since they take no right to provoke.

use std::sync::Arc;
use std::time::Duration;

use super::audit::Tally;
use super::engine::Decision;
use super::{Ranger, Verdict};
use crate::model::Timestamp;
use crate::security::{Operation, Question, ResourceKind};

/// Once a request has had either, the rest of its questions are refused without a look at the policies.
pub(super) const IN_REQUEST_MAX: usize = 1000;
pub(super) const NAME_BYTES_IN_REQUEST_MAX: usize = 128 << 10;
/// The others of an interval are audited under [`UNNAMED`].
pub(super) const NAMED_MAX: usize = 100;
const INTERVAL: Duration = Duration::from_secs(5);
const UNNAMED: &str = "(too many to name)";

#[derive(Default)]
pub struct Denials {
    in_request: usize,
    name_bytes_in_request: usize,
    interval_start: Timestamp,
    named: usize,
    unnamed: Vec<((Operation, ResourceKind), Arc<Tally>)>,
}

impl Denials {
    pub fn begin_request(&mut self) {
        (self.in_request, self.name_bytes_in_request) = (0, 0);
    }

    /// As [`Ranger::decide`], within the limits.
    pub fn decide(&mut self, ranger: &Ranger, question: &Question<'_>, now: Timestamp) -> Verdict {
        if self.in_request >= IN_REQUEST_MAX || self.name_bytes_in_request >= NAME_BYTES_IN_REQUEST_MAX {
            return self.deny_unnamed(ranger, question);
        }
        let verdict = ranger.decide(question, now);
        if verdict.is_allowed {
            return verdict;
        }
        self.in_request += 1;
        self.name_bytes_in_request += question.name.len();
        if verdict.tally.is_none() || self.take_name(now) { verdict } else { self.deny_unnamed(ranger, question) }
    }

    fn take_name(&mut self, now: Timestamp) -> bool {
        if now < self.interval_start || now.since(self.interval_start) >= INTERVAL {
            (self.interval_start, self.named) = (now, 0);
        }
        self.named += 1;
        self.named <= NAMED_MAX
    }

    fn deny_unnamed(&mut self, ranger: &Ranger, question: &Question<'_>) -> Verdict {
        let key = (question.operation, question.kind);
        let tally = ranger.audit.as_ref().map(|queue| {
            let place = self.unnamed.iter().position(|(other, _)| *other == key).unwrap_or_else(|| {
                let tally = Tally::new(queue, &Question { name: UNNAMED, ..*question }, Decision::default());
                self.unnamed.push((key, tally));
                self.unnamed.len() - 1
            });
            self.unnamed[place].1.clone()
        });
        Verdict { is_allowed: false, is_reusable: false, tally }
    }
}
