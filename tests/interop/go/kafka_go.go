package main

import (
	"context"
	"errors"
	"time"

	"github.com/segmentio/kafka-go"
)

type kafkaGo struct{}

func (kafkaGo) produce(p production) error {
	writer := &kafka.Writer{
		Addr:         kafka.TCP(p.bootstrap),
		Topic:        p.topic,
		Balancer:     &kafka.Hash{},
		RequiredAcks: kafka.RequireAll,
		BatchTimeout: 50 * time.Millisecond,
	}
	if p.snappy {
		writer.Compression = kafka.Snappy
	}
	if p.partition != anyPartition {
		writer.Balancer = kafka.BalancerFunc(func(kafka.Message, ...int) int { return p.partition })
	}
	var messages []kafka.Message
	for _, r := range p.records {
		messages = append(messages, kafka.Message{Key: r.key, Value: r.value})
	}
	return errors.Join(writer.WriteMessages(context.Background(), messages...), writer.Close())
}

func (kafkaGo) consume(c consumption) error {
	if err := c.requireClassicAndAuto(); err != nil {
		return err
	}
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: []string{c.bootstrap},
		Topic:   c.topic,
		GroupID: c.group,
		// Closing waits for the fetches that are under way.
		MaxWait: 2 * time.Second,
	})
	for range c.count {
		message, err := reader.ReadMessage(context.Background())
		if err != nil {
			return errors.Join(err, reader.Close())
		}
		report("work", message.Partition, message.Offset, message.Value)
	}
	return reader.Close()
}
