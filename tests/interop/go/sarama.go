package main

import (
	"context"
	"errors"
	"sync"

	"github.com/IBM/sarama"
)

type saramaClient struct{ *sarama.Config }

// Without ApiVersions, sarama takes each request's version from the release that it was told.
func newSarama(release string) (client, error) {
	version, err := sarama.ParseKafkaVersion(release)
	config := sarama.NewConfig()
	config.Version, config.ApiVersionsRequest = version, false
	return saramaClient{config}, err
}

func (s saramaClient) produce(p production) error {
	s.Producer.Return.Successes, s.Net.MaxOpenRequests = true, 1
	if p.snappy {
		s.Producer.Compression = sarama.CompressionSnappy
	}
	if p.partition != anyPartition {
		s.Producer.Partitioner = sarama.NewManualPartitioner
	}
	producer, err := sarama.NewSyncProducer([]string{p.bootstrap}, s.Config)
	if err != nil {
		return err
	}
	var messages []*sarama.ProducerMessage
	for _, r := range p.records {
		message := &sarama.ProducerMessage{Topic: p.topic, Partition: int32(p.partition), Value: sarama.ByteEncoder(r.value)}
		if r.key != nil {
			message.Key = sarama.ByteEncoder(r.key)
		}
		messages = append(messages, message)
	}
	return errors.Join(producer.SendMessages(messages), producer.Close())
}

func (s saramaClient) consume(c consumption) error {
	if err := c.requireClassicAndAuto(); err != nil {
		return err
	}
	s.Consumer.Offsets.Initial, s.Consumer.Offsets.AutoCommit.Interval = sarama.OffsetOldest, commitInterval
	group, err := sarama.NewConsumerGroup([]string{c.bootstrap}, c.group, s.Config)
	if err != nil {
		return err
	}
	running, finish := context.WithCancel(context.Background())
	defer finish()
	worker := &countdown{left: c.count, finish: finish}
	for running.Err() == nil && err == nil {
		err = group.Consume(running, []string{c.topic}, worker)
	}
	return errors.Join(err, group.Close())
}

// A countdown is shared by the goroutines of all partitions.
type countdown struct {
	sync.Mutex
	left   int
	finish func()
}

func (*countdown) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*countdown) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (c *countdown) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		c.Lock()
		if c.left > 0 {
			report("work", int(message.Partition), message.Offset, message.Value)
			session.MarkMessage(message, "")
			if c.left--; c.left == 0 {
				c.finish()
			}
		}
		c.Unlock()
	}
	return nil
}
