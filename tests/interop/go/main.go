// Three Go clients behind the command line of ../README.md. An argument before it chooses one: franz-go, kafka-go, or
// sarama-X.Y.Z with the Kafka release that sarama is to assume.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	sessionTimeout    = 10 * time.Second
	heartbeatInterval = 500 * time.Millisecond
	commitInterval    = 200 * time.Millisecond
	anyPartition      = -1
)

type client interface {
	produce(production) error
	consume(consumption) error
}

type production struct {
	bootstrap, topic string
	snappy           bool
	partition        int
	records          []record
}

type record struct{ key, value []byte }

type consumption struct {
	bootstrap, topic, group, protocol, commits string
	count                                      int
}

var input = bufio.NewScanner(os.Stdin)

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	if len(args) == 0 {
		return fmt.Errorf("expected the name of a client")
	}
	chosen, err := choose(args[0])
	if err != nil {
		return err
	}
	number, err := strconv.Atoi(args[len(args)-1])
	switch {
	case err == nil && len(args) == 6 && args[1] == "produce":
		return chosen.produce(production{args[2], args[3], args[4] == "snappy", number, readRecords()})
	case err == nil && len(args) == 8 && args[1] == "consume":
		return chosen.consume(consumption{args[2], args[3], args[4], args[5], args[6], number})
	}
	return fmt.Errorf("cannot understand %q", args[1:])
}

func choose(name string) (client, error) {
	if release, found := strings.CutPrefix(name, "sarama-"); found {
		return newSarama(release)
	}
	switch name {
	case "franz-go":
		return franzGo{}, nil
	case "kafka-go":
		return kafkaGo{}, nil
	}
	return nil, fmt.Errorf("there is no client %q", name)
}

func readRecords() (records []record) {
	for input.Scan() {
		if key, value, keyed := strings.Cut(input.Text(), ":"); keyed {
			records = append(records, record{[]byte(key), []byte(value)})
		} else {
			records = append(records, record{nil, []byte(input.Text())})
		}
	}
	return records
}

func (c consumption) requireClassicAndAuto() error {
	if c.protocol != "classic" || c.commits != "auto" {
		return fmt.Errorf("this program has only classic groups and automatic commits")
	}
	return nil
}

func report(event string, partition int, offset int64, value []byte) {
	fmt.Printf("%s %d %d %s\n", event, partition, offset, value)
}
