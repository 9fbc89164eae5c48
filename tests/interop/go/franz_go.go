package main

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type franzGo struct{}

func (franzGo) produce(p production) error {
	codec := kgo.NoCompression()
	if p.snappy {
		codec = kgo.SnappyCompression()
	}
	options := []kgo.Opt{kgo.SeedBrokers(p.bootstrap), kgo.ProducerBatchCompression(codec), kgo.ProducerLinger(time.Second)}
	if p.partition != anyPartition {
		options = append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	producer, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer producer.Close()
	var records []*kgo.Record
	for _, r := range p.records {
		records = append(records, &kgo.Record{Topic: p.topic, Partition: int32(p.partition), Key: r.key, Value: r.value})
	}
	return producer.ProduceSync(context.Background(), records...).FirstErr()
}

func (franzGo) consume(c consumption) error {
	options := []kgo.Opt{
		kgo.SeedBrokers(c.bootstrap),
		kgo.ConsumeTopics(c.topic),
		kgo.ConsumerGroup(c.group),
		kgo.SessionTimeout(sessionTimeout),
		kgo.HeartbeatInterval(heartbeatInterval),
	}
	if c.protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	if c.commits == "auto" {
		options = append(options, kgo.GreedyAutoCommit(), kgo.AutoCommitInterval(commitInterval))
	} else {
		options = append(options, kgo.DisableAutoCommit())
	}
	consumer, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer consumer.Close()
	for handled := 0; handled < c.count; {
		fetches := consumer.PollRecords(context.Background(), 1)
		if err := fetches.Err(); err != nil {
			return err
		}
		for _, r := range fetches.Records() {
			if err := handle(consumer, r, c.commits); err != nil {
				return err
			}
			handled++
		}
	}
	return nil
}

func handle(consumer *kgo.Client, r *kgo.Record, commits string) error {
	pause := func() {
		report("pause", int(r.Partition), r.Offset, r.Value)
		input.Scan()
	}
	if commits == "before" {
		if err := consumer.CommitRecords(context.Background(), r); err != nil {
			return err
		}
		pause()
	}
	report("work", int(r.Partition), r.Offset, r.Value)
	if commits == "after" {
		pause()
		return consumer.CommitRecords(context.Background(), r)
	}
	return nil
}
