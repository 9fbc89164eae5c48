//! The parts of Ranger Admin's JSON that affect decisions. Any field may be absent or null.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

macro_rules! json_structs {
    ($($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $($(#[$attribute])* #[serde(deserialize_with = "or_default")] pub $field: $type,)*
        }
    )*};
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// Values by the type of resource, such as `topic`.
pub type Resources = BTreeMap<String, Resource>;

json_structs! {
    ServicePolicies {
        service_name: Option<String>,
        policy_version: Option<i64>,
        policies: Vec<Policy>,
        policy_deltas: Vec<serde::de::IgnoredAny>,
        service_def: Option<ServiceDef>,
        audit_mode: String,
        service_config: Options,
        tag_policies: Option<TagPolicies>,
        security_zones: BTreeMap<String, Zone>,
    }
    TagPolicies {
        policies: Vec<Policy>,
        service_def: Option<ServiceDef>,
    }
    Zone {
        resources: Vec<BTreeMap<String, Vec<String>>>,
        policies: Vec<Policy>,
        contains_associated_tag_service: bool,
    }

    ServiceDef {
        name: String,
        options: Options,
        resources: Vec<ResourceDef>,
        access_types: Vec<AccessDef>,
        marker_access_types: Vec<AccessDef>,
        policy_conditions: Vec<ConditionDef>,
    }
    ResourceDef {
        name: String,
        matcher_options: Options,
    }
    AccessDef {
        name: String,
        category: String,
        implied_grants: Vec<String>,
    }
    ConditionDef {
        name: String,
        evaluator: String,
    }

    Policy {
        id: Option<i64>,
        version: Option<i64>,
        name: String,
        is_enabled: Option<bool>,
        is_audit_enabled: Option<bool>,
        policy_type: i32,
        policy_priority: i32,
        zone_name: String,
        resources: Resources,
        additional_resources: Vec<Resources>,
        conditions: Vec<Condition>,
        validity_schedules: Vec<Schedule>,
        policy_items: Vec<Item>,
        deny_policy_items: Vec<Item>,
        allow_exceptions: Vec<Item>,
        deny_exceptions: Vec<Item>,
        is_deny_all_else: bool,
        #[serde(flatten)]
        other_fields: BTreeMap<String, serde::de::IgnoredAny>,
    }
    Resource {
        values: Vec<String>,
        is_excludes: bool,
    }
    Item {
        accesses: Vec<Access>,
        users: Vec<String>,
        groups: Vec<String>,
        roles: Vec<String>,
        conditions: Vec<Condition>,
        delegate_admin: bool,
    }
    Access {
        r#type: String,
        is_allowed: Option<bool>,
    }
    Condition {
        r#type: String,
        values: Vec<String>,
    }

    Schedule {
        start_time: String,
        end_time: String,
        time_zone: String,
        recurrences: Vec<Recurrence>,
    }
    Recurrence {
        schedule: Calendar,
        interval: Interval,
    }
    Calendar {
        minute: String,
        hour: String,
        day_of_month: String,
        day_of_week: String,
        month: String,
        year: String,
    }
    Interval {
        days: i32,
        hours: i32,
        minutes: i32,
    }

    /// One entry of the service's `ranger.plugin.audit.filters`.
    AuditFilter {
        access_result: Option<String>,
        resources: Resources,
        users: Vec<String>,
        groups: Vec<String>,
        roles: Vec<String>,
        actions: Vec<String>,
        access_types: Vec<String>,
        is_audited: Option<bool>,
    }

    Roles {
        role_version: Option<i64>,
        ranger_roles: Vec<Role>,
    }
    Role {
        name: String,
        users: Vec<Named>,
        groups: Vec<Named>,
        roles: Vec<Named>,
    }
    Named {
        name: String,
    }

    UserStore {
        user_store_version: Option<i64>,
        user_group_mapping: BTreeMap<String, Vec<String>>,
    }

    ServiceTags {
        service_name: Option<String>,
        tag_version: Option<i64>,
        is_delta: bool,
        tags: BTreeMap<i64, Tag>,
        service_resources: Vec<TaggedResource>,
        resource_to_tag_ids: BTreeMap<i64, Vec<i64>>,
    }
    Tag {
        r#type: String,
        validity_periods: Vec<Schedule>,
        options: Options,
    }
    TaggedResource {
        id: i64,
        resource_elements: Resources,
    }
}

/// Options whose values may be JSON strings or typed values.
#[derive(Default, Deserialize)]
pub struct Options(BTreeMap<String, Value>);

impl Options {
    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.0.get(key)?.as_bool().or_else(|| self.text(key).map(|text| text.eq_ignore_ascii_case("true")))
    }
}
