package view

import "github.com/relbus/relbus/mapping"

// Path is an entity as an operator writes it: a name, or topic/subscription.
func Path(ref mapping.Ref) string {
	if ref.Kind == mapping.KindSubscription {
		return ref.Topic + "/" + ref.Name
	}
	return ref.Name
}

// Entity names a queue, topic or subscription.
type Entity struct {
	Path string       `json:"entity,omitempty"`
	Kind mapping.Kind `json:"kind,omitempty"`
}

// EntityOf names the entity that ref stands for.
func EntityOf(ref mapping.Ref) Entity { return Entity{Path(ref), ref.Kind} }

// EntitiesOf is [EntityOf] for a list. The result is never nil.
func EntitiesOf(refs []mapping.Ref) []Entity {
	entities := make([]Entity, len(refs))
	for i, ref := range refs {
		entities[i] = EntityOf(ref)
	}
	return entities
}

// OrEmpty makes a nil list appear in JSON as [], not as null.
func OrEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
