//! Subjects, and the rules that map them.

use rcgen::{DistinguishedName, DnType, DnValue};

use super::*;

#[test]
fn a_subject_is_written_as_java_writes_it() {
    let mut params = params("", &[]);
    params.distinguished_name = DistinguishedName::new();
    let name = &mut params.distinguished_name;
    name.push(DnType::CountryName, DnValue::PrintableString("CH".try_into().unwrap()));
    name.push(DnType::LocalityName, DnValue::BmpString("Zürich".try_into().unwrap()));
    name.push(DnType::OrganizationName, "A, B + \"C\" <d>; #e=\\");
    name.push(DnType::OrganizationalUnitName, "  padded out ");
    name.push(DnType::CustomDnType(vec![1, 2, 840, 113_549, 1, 9, 1]), DnValue::Ia5String("a@b".try_into().unwrap()));
    name.push(DnType::CommonName, "carol\0");
    assert_eq!(
        subject::of(params.self_signed(&new_key()).unwrap().der()).unwrap(),
        r#"CN=carol\00,1.2.840.113549.1.9.1=#1603614062,OU=\ \ padded out\ ,O=A\, B \+ \"C\" \<d\>\; \#e\=\\,L=Zürich,C=CH"#
    );
}

#[test]
fn rules_map_as_kafkas_do() {
    let several = r"RULE:^CN=(.*?),OU=Service.*$/$1/L , RULE:^CN=(\w+),OU=(?<unit>[\w\s]+)$/$1_at\/${unit}/U,DEFAULT";
    for (rules, subject, expected) in [
        (several, "CN=Loader,OU=Service,O=x", Some("loader")),
        (several, "CN=ann,OU=big data", Some("ANN_AT/BIG DATA")),
        (several, "CN=änn,OU=data", Some("CN=änn,OU=data")),
        ("RULE:CN=(a)/$1/", "CN=ab", None),
        ("RULE:CN=(a),O=(b)/$10$3/", "CN=a,O=b", Some("a0$3")),
        ("RULE:.*/x/", "CN=a", Some("xx")),
        ("RULE:CN=(.*?)/$1./", "CN=a", Some(".a")),
    ] {
        assert_eq!(Rules::parse(rules).unwrap().apply(subject).as_deref(), expected, "{rules}");
    }
    for (rules, cause) in [
        ("RULE:a/b", "expected DEFAULT or RULE"),
        ("RULE:a/b/X", "expected a comma"),
        ("RULE:(?=a)/b/", "look-around"),
        ("RULE:a/${b}/", "names no group"),
    ] {
        assert_says(Rules::parse(rules).err().unwrap(), cause);
    }
}
