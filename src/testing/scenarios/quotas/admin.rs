use super::*;
use crate::protocol::wire::describe_client_quotas::{ComponentData, DescribeClientQuotasRequest};

/// The matching entities, each formatted with its values, or the error code.
async fn describe(server: &Server, filter: &[(&str, i8, Option<&str>)], strict: bool) -> Result<Vec<String>, i16> {
    let component = |&(entity_type, match_type, name): &(&str, i8, Option<&str>)| ComponentData {
        entity_type: entity_type.into(),
        match_type,
        _match: name.map(Into::into),
    };
    let request = DescribeClientQuotasRequest { components: filter.iter().map(component).collect(), strict };
    let response = server.connect(1).await.call(1, &request).await;
    let entries = response.entries.ok_or(response.error_code)?.into_iter().map(|entry| {
        let names = entry.entity.iter().map(|it| it.entity_name.clone().unwrap_or(format!("<{}>", it.entity_type)));
        let values = entry.values.iter().map(|it| format!("{:.1}={}", it.key, it.value));
        names.chain(values).collect::<Vec<_>>().join(" ")
    });
    Ok(entries.collect())
}

#[test]
fn a_filter_finds_entities_by_name_by_default_and_by_type() {
    scenario(&[], async |server| {
        for entity in ["client-id=app", "user", "user=ann", "user=ann client-id", "client-id=app user=bob"] {
            set_quota(server, entity, PRODUCER, Some(1.0)).await;
        }
        set_quota(server, "user=ann", CONSUMER, Some(2.0)).await;
        let found = async |filter, strict| describe(server, filter, strict).await.unwrap();
        let all = ["app p=1", "<user> p=1", "ann p=1 c=2", "ann <client-id> p=1", "bob app p=1"];
        assert_eq!(found(&[], false).await, all);
        assert_eq!(found(&[], true).await, [""; 0]);
        assert_eq!(found(&[("user", 0, Some("ann"))], false).await, all[2..4]);
        assert_eq!(found(&[("user", 0, Some("ann"))], true).await, all[2..3]);
        assert_eq!(found(&[("user", 1, None)], false).await, all[1..2]);
        assert_eq!(found(&[("user", 2, None)], true).await, all[1..3]);
        assert_eq!(found(&[("user", 2, None), ("client-id", 0, Some("app"))], true).await, all[4..]);
        assert_eq!(found(&[("ip", 2, None)], false).await, [""; 0]);

        assert_eq!(describe(server, &[("group", 2, None)], false).await, Err(code::UNSUPPORTED_VERSION));
        let invalid: [&[_]; 6] = [
            &[("", 2, None)],
            &[("user", 0, None)],
            &[("user", 1, Some("ann"))],
            &[("user", 3, None)],
            &[("user", 2, None), ("user", 1, None)],
            &[("user", 2, None), ("ip", 2, None)],
        ];
        for filter in invalid {
            assert_eq!(describe(server, filter, false).await, Err(code::INVALID_REQUEST), "{filter:?}");
        }
    });
}

#[test]
fn an_invalid_quota_is_refused_and_never_stored() {
    scenario(&[], async |server| {
        let (fine, long) = ((PRODUCER, Some(5.0)), format!("user={}", "x".repeat(1025)));
        let refused = [
            (entry("", &[fine]), "needs a user"),
            (entry("user=", &[fine]), "needs a name"),
            (entry(&long, &[fine]), "needs a name"),
            (entry("group=g", &[fine]), "no entity type"),
            (entry("ip=10.0.0.1", &[fine]), "may have connection_creation_rate"),
            (entry("ip=10.0.0.0/8", &[(CONNECTIONS, Some(5.0))]), "not an IP address"),
            (entry("ip=10.0.0.2 user=a", &[(CONNECTIONS, Some(5.0))]), "ip beside user"),
            (entry("ip=10.0.0.3", &[(CONNECTIONS, Some(1.5))]), "whole number"),
            (entry("user=g", &[(CONNECTIONS, Some(5.0))]), "is no quota"),
            (entry("user=a", &[fine, (REQUESTS, Some(0.0))]), "greater than 0"),
            (entry("user=b", &[("byte_rate", Some(5.0))]), "is no quota"),
            (entry("user=c", &[fine, fine]), "more than once"),
            (entry("user=d", &[(PRODUCER, Some(0.0))]), "whole number"),
            (entry("user=e", &[(PRODUCER, Some(1.5))]), "whole number"),
            (entry("user=f", &[(PRODUCER, Some(f64::NAN))]), "whole number"),
            (entry("user=twice", &[fine]), "more than once"),
            (entry("user=twice", &[fine]), "more than once"),
        ];
        let valid = entry("user=valid", &[fine, ("request_percentage", None)]);
        let entries: Vec<_> = refused.iter().map(|(entry, _)| entry.clone()).chain([valid]).collect();
        for (validate_only, stored) in [(true, &[][..]), (false, &["valid p=5"][..])] {
            let request = AlterClientQuotasRequest { entries: entries.clone(), validate_only };
            let mut results = server.connect(0).await.call(0, &request).await.entries;
            assert_eq!(results.pop().unwrap().error_code, code::NONE);
            for (result, (entry, reason)) in results.iter().zip(&refused) {
                assert_eq!((result.error_code, &result.entity), (code::INVALID_REQUEST, &entry.entity));
                assert!(result.error_message.as_ref().unwrap().contains(reason), "{result:?}");
            }
            assert_eq!(describe(server, &[], false).await.unwrap(), stored);
        }
        set_quota(server, "user=valid", PRODUCER, None).await;
        assert_eq!(describe(server, &[], false).await.unwrap(), [""; 0]);
    });
}

#[test]
fn fractions_and_addresses_read_back_after_a_restart() {
    scenario(&[], async |server| {
        set_quota(server, "user=ann", REQUESTS, Some(0.25)).await;
        set_quota(server, "user=ann", MUTATIONS, Some(1.5)).await;
        set_quota(server, "ip=fd00:0::1", CONNECTIONS, Some(7.0)).await;
        server.crash_and_restart().await;
        assert_eq!(describe(server, &[], false).await.unwrap(), ["fd00::1 c=7", "ann r=0.25 c=1.5"]);
        assert_eq!(describe(server, &[("ip", 0, Some("FD00::0:1"))], true).await.unwrap(), ["fd00::1 c=7"]);
    });
}

#[test]
fn a_host_name_stands_for_its_address() {
    scenario(&[], async |server| {
        set_quota(server, "ip=localhost", CONNECTIONS, Some(7.0)).await;
        assert_eq!(describe(server, &[("ip", 0, Some("localhost"))], true).await.unwrap(), ["127.0.0.1 c=7"]);
        set_quota(server, "ip=localhost", CONNECTIONS, None).await;
        assert_eq!(describe(server, &[], false).await.unwrap(), [""; 0]);
    });
}
