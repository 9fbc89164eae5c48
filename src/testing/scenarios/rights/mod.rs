//! Who may do what. A story that is told on a [`Site`] holds for Apache Kafka too, which `kafka` puts to the test.

mod acls;
mod kafka;
mod least;
pub mod probes;
mod revocation;
pub mod scene;
pub mod site;
mod walk;

use self::site::Site;
use super::Server;

const ACLS: &str = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
pub const SETTINGS: [&str; 10] = [
    ACLS,
    "cores=1",
    "super.users=User:ANONYMOUS",
    "listeners=PLAINTEXT://node:9092,SASL_PLAINTEXT://node:9094",
    "sasl.enabled.mechanisms=PLAIN",
    "listener.name.sasl_plaintext.plain.sasl.jaas.config=\
     org.apache.kafka.common.security.plain.PlainLoginModule required user_alice=\"a\";",
    "offsets.topic.num.partitions=1",
    "transaction.state.log.num.partitions=1",
    "group.initial.rebalance.delay.ms=0",
    "group.consumer.assignment.interval.ms=0",
];

fn story(settings: &[&str], tell: impl AsyncFnOnce(&mut Server, &mut Site)) {
    super::story(&[&SETTINGS, settings].concat(), async |server| {
        let mut site = Site::of(server).await;
        tell(server, &mut site).await;
    });
}
