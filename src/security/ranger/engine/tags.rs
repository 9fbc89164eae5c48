//! The tags attached to resources.

use jiff::tz::TimeZone;

use super::super::download::{self, ServiceTags};
use super::PolicyRequest;
use super::definition::{PerResourceType, ServiceDefinition};
use super::index::MatcherIndex;
use super::schedule::Validity;
use super::truth::Truth;
use crate::model::{Map, Timestamp};

#[derive(Default)]
pub struct Tags {
    tags: Map<i64, Tag>,
    /// The ids of the tags of each resource in the index.
    carried: Vec<Vec<i64>>,
    index: PerResourceType<MatcherIndex>,
}

struct Tag {
    name: String,
    validity: Validity,
}

impl Tags {
    pub fn new(
        given: &ServiceTags,
        definition: &ServiceDefinition,
        local: &TimeZone,
        warnings: &mut Vec<String>,
    ) -> Self {
        let mut all = Self::default();
        for (&id, tag) in &given.tags {
            let mut problems = Vec::new();
            all.tags.insert(id, Tag { name: tag.r#type.clone(), validity: validity(tag, local, &mut problems) });
            warnings.extend(super::warning(format_args!("tag {id} {:?}", tag.r#type), problems));
        }
        for resource in &given.service_resources {
            if let Some(unknown) = resource.resource_elements.keys().find(|it| !definition.knows_resource(it)) {
                let problem = super::failing_closed(format_args!("the resource type {unknown:?} is unknown"));
                warnings.push(format!("tagged resource {}: {problem}", resource.id));
                definition.unknown_matchers().for_each(|(kind, it)| all.index[kind].insert(it, all.carried.len()));
            }
            for (kind, matcher) in definition.matchers(&resource.resource_elements) {
                all.index[kind].insert(matcher, all.carried.len());
            }
            all.carried.push(given.resource_to_tag_ids.get(&resource.id).cloned().unwrap_or_default());
        }
        all
    }

    pub fn on(&self, request: &PolicyRequest<'_>) -> Map<&str, Truth> {
        let mut found = Map::default();
        for (resource, is_meant) in self.index[request.access.kind].find(&request.name) {
            for tag in self.carried[resource].iter().filter_map(|id| self.tags.get(id)) {
                let is_carried = is_meant.and(|| tag.validity.holds(request.now));
                if is_carried > found.get(&*tag.name).copied().unwrap_or(Truth::No) {
                    found.insert(&*tag.name, is_carried);
                }
            }
        }
        found
    }

    pub fn may_change(&self, from: Timestamp, to: Timestamp) -> bool {
        self.tags.values().any(|tag| tag.validity.may_change(from, to))
    }
}

/// Ranger Admin sends a tag's validity periods either in a field or as JSON inside an option.
fn validity(tag: &download::Tag, local: &TimeZone, problems: &mut Vec<String>) -> Validity {
    let option = tag.options.text("TAG_VALIDITY_PERIODS").filter(|text| !text.is_empty());
    match option.filter(|_| tag.validity_periods.is_empty()).map(serde_json::from_str::<Vec<_>>) {
        None => Validity::new(&tag.validity_periods, local, problems),
        Some(Ok(periods)) => Validity::new(&periods, local, problems),
        Some(Err(error)) => {
            problems.push(super::failing_closed(format_args!("its periods cannot be read ({error})")));
            Validity::unknown()
        }
    }
}
